-- Lowers a record's version by one in its fence, if it stands at the given one. See write.lua for the format.
--
-- KEYS: fence keys. ARGV: for each, the fence as its event would leave it.

for i, key in ipairs(KEYS) do
  local version, owner = string.match(ARGV[i], '^1 (%d+) [+-] (.*)$')
  local lower = string.format('%.0f', version - 1)
  local old = redis.call('MGET', key)[1] or ''
  local its_version, state, its_owner, others = string.match(old, '^1 (%d+) ([+-]) ([^%z]*)(.*)$')
  if its_version then
    if its_owner == owner and its_version == version then its_version = lower end
    others = string.gsub(others, '%z([^%z]*)', function(entry)
      return entry == version .. ' ' .. owner and '\0' .. lower .. ' ' .. owner
    end)
    local new = '1 ' .. its_version .. ' ' .. state .. ' ' .. its_owner .. others
    if new ~= old then redis.call('SET', key, new, 'KEEPTTL') end
  end
end
return 0

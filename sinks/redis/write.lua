-- Writes one batch, all or nothing.
--
-- KEYS: n data keys, then their n fence keys.
-- ARGV: n payloads (empty for a delete), n fences as each event would leave its own, the ttl in ms or ''.
-- Where fences expire, there follow fence_ttl and the clock skew allowed, in ms, and n event times.
-- Returns a letter per event: (a)pplied, (s)tale, (c)ollision, (w)rong type, too (o)ld, from the (f)uture,
-- (n)o time. Unless all are a or s, nothing was written. A script does not roll back, so everything is
-- decided before the first write.
--
-- A fence is '<format> <version> <+|-> <owner>': + while the record exists, - once it is deleted. The
-- owner is a type and a tenant. Other owners that were deleted at this key follow as '\0<version> <owner>'.

local call, match = redis.call, string.match
local FENCE = '^1 (%d+) ([+-]) ([^%z]*)(.*)$'
local CHUNK = 1000 -- unpack() gives up near 8,000 values
local n = #KEYS / 2
local ttl, fence_ttl, skew = ARGV[2 * n + 1], tonumber(ARGV[2 * n + 2]), tonumber(ARGV[2 * n + 3])

-- Age is judged here, by the clock that expires the fences: a worker that checked it and then froze could
-- write after the fence had gone. A fence outlives fence_ttl by the skew, so once it is gone, every event
-- that was published before it was written is too old.
local now
if fence_ttl then
  local clock = call('TIME')
  now = clock[1] * 1000 + clock[2] / 1000
end

local function timely(time)
  if not time then return 'n' end
  return time <= now - fence_ttl and 'o' or time > now + skew and 'f' or 'a'
end

-- How long a fence lives, or nil for ever. It never goes before its data, whose owner it names.
local function lifetime(fence)
  local live = match(fence, '^1 %d+ (.)') == '+'
  if live and ttl == '' then return nil end
  return string.format('%.0f', math.max(fence_ttl, live and tonumber(ttl) or 0) + skew)
end

-- Splits the deleted owners into this owner's version and the rest.
local function take(others, owner)
  local version, rest = 0, ''
  for entry, its_version, name in string.gmatch(others, '(%z(%d+) ([^%z]*))') do
    if name == owner then version = tonumber(its_version) else rest = rest .. entry end
  end
  return version, rest
end

-- Returns the event's letter, the new fence, and whether the data is another owner's and must stay.
local function judge(old, new)
  local old_version, old_state, old_owner, others = match(old, FENCE)
  if not old_version then return nil end
  local version, state, owner = match(new, FENCE)
  if owner == old_owner then
    if tonumber(version) <= tonumber(old_version) then return 's' end
    return 'a', new .. others
  end
  local own_version, rest = take(others, owner)
  if tonumber(version) <= own_version then return 's' end
  if old_state == '-' then return 'a', new .. '\0' .. old_version .. ' ' .. old_owner .. rest end
  if state == '+' then return 'c' end
  return 'a', '1 ' .. old_version .. ' + ' .. old_owner .. '\0' .. version .. ' ' .. owner .. rest, true
end

local letters, refused = {}, false
local fences, writers = {}, {} -- by data key: its new fence, and the event whose data it ends up with
for first = 1, n, CHUNK do
  local last = math.min(first + CHUNK - 1, n)
  local stored = call('MGET', unpack(KEYS, n + first, n + last))
  local any_exists = call('EXISTS', unpack(KEYS, first, last)) > 0
  for i = first, last do
    local key, letter, fence, foreign = KEYS[i], 'a', ARGV[n + i], false
    local old = fences[key] or stored[i - first + 1]
    if old then
      letter, fence, foreign = judge(old, fence)
      if not letter then return {i - 1, old} end
    end
    if fence_ttl and letter ~= 's' then
      local verdict = timely(tonumber(ARGV[2 * n + 3 + i]))
      if verdict ~= 'a' then letter = verdict end
    end
    if letter == 'a' and not foreign then
      local kind = any_exists and call('TYPE', key).ok or 'none'
      if kind == 'string' or kind == 'none' then writers[key] = i else letter = 'w' end
    end
    if letter == 'a' then fences[key] = fence elseif letter ~= 's' then refused = true end
    letters[i] = letter
  end
end
if refused then return table.concat(letters) end

-- A fence moves after its data. Were a command denied in between, the event would be written again,
-- where the other order would call it stale and lose it.
local pending, count = {}, 0
for i = 1, n do
  if letters[i] == 'a' then
    local key, payload = KEYS[i], ARGV[i]
    local writer = writers[key]
    if writer == i then
      if payload == '' then
        call('DEL', key)
      elseif ttl ~= '' then
        call('SET', key, payload, 'PX', ttl)
      else
        pending[count + 1], pending[count + 2], count = key, payload, count + 2
      end
    end
    if not writer or writer == i then
      local life = fence_ttl and lifetime(fences[key])
      if life then
        call('SET', KEYS[n + i], fences[key], 'PX', life)
      else
        pending[count + 1], pending[count + 2], count = KEYS[n + i], fences[key], count + 2
      end
    end
  end
  if count >= CHUNK or (i == n and count > 0) then
    call('MSET', unpack(pending, 1, count))
    count = 0
  end
end
return table.concat(letters)

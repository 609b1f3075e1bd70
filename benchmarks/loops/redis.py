"""One script call for a batch. A fence is a side key."""

import redis

SCRIPT = """
local n, match, VERSION = #KEYS / 2, string.match, '^1 (%d+)'
local stored, writes, count = redis.call('MGET', unpack(KEYS, n + 1)), {}, 0
for i = 1, n do
  if not stored[i] or tonumber(match(stored[i], VERSION)) < tonumber(match(ARGV[n + i], VERSION)) then
    writes[count + 1], writes[count + 2] = KEYS[i], ARGV[i]
    writes[count + 3], writes[count + 4] = KEYS[n + i], ARGV[n + i]
    count = count + 4
  end
  if count >= 1000 or (i == n and count > 0) then
    redis.call('MSET', unpack(writes, 1, count))
    count = 0
  end
end
"""


def writer(job):
    client, prefix = redis.Redis.from_url(job["url"]), job["key"].removesuffix("order:{id}").encode()

    def write(latest):
        keys = [prefix + key for key in latest]
        versions, payloads = zip(*latest.values(), strict=True)
        names = [b"_laneway:{%b}" % key for key in keys]
        fences = [b"1 %b + order\n" % version for version in versions]
        client.eval(SCRIPT, 2 * len(keys), *keys, *names, *payloads, *fences)

    return write

"""The steps that must be atomic on the server.

Redis checks a script that has a ``#!lua`` line against maxmemory once, before it starts, so none stops half
way. Only those that take in new data are refused by a full server; commits and leases get through, because
they are how it empties. Numbers stay out of ``..``, which prints only 14 digits.
"""

from calibwatch.store.redis_client import LUA_HISTORY

# The keys of one partition, in the order in which every script below gets them.
PARTS = ("meta", "log", "sizes", "state", "written")

_KEYS = "local meta, log, sizes, state, written = unpack(KEYS)\n"
_TAKES_MEMORY = "#!lua\n" + _KEYS
_RUNS_WHEN_FULL = "#!lua flags=allow-oom\n" + _KEYS
_READS = "#!lua flags=no-writes\n" + _KEYS

_NUMBER = """
local function number(field) return tonumber(redis.call('HGET', meta, field)) or 0 end
"""
_CLOCK = """
local clock = redis.call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
"""
_LEASE = f"""{_NUMBER}{_CLOCK}{LUA_HISTORY}
local token = redis.call('HGET', meta, 'history') == history and number('token')
local holder = token and number('until') > now_us and redis.call('HGET', meta, 'worker')
"""

# ARGV: the records. Returns the offset of the last.
APPEND = f"""{_TAKES_MEMORY}{_NUMBER}
local head, bytes = number('head'), 0
for _, record in ipairs(ARGV) do
    head, bytes = head + 1, bytes + #record
    redis.call('XADD', log, string.format('%d-0', head), 'data', record)
    redis.call('RPUSH', sizes, #record)
end
redis.call('HSET', meta, 'head', head, 'log_bytes', number('log_bytes') + bytes)
return head
"""

# ARGV: offset, bytes. Returns how many entries after the offset to fetch, without touching them.
COUNT_READABLE = f"""{_READS}{_NUMBER}
local first, budget, count = ARGV[1] - number('committed'), tonumber(ARGV[2]), 0
if first < 0 then return 0 end
for _, size in ipairs(redis.call('LRANGE', sizes, first, first + 4095)) do
    count, budget = count + 1, budget - size
    if budget <= 0 then break end
end
return count
"""

# ARGV: token, offset, the number of keys to delete, those keys, then keys and values. Returns 0 if fenced.
COMMIT = f"""{_RUNS_WHEN_FULL}{_LEASE}
local offset, first_put = tonumber(ARGV[2]), 4 + ARGV[3]
if token ~= tonumber(ARGV[1]) or offset > number('head') then return 0 end
local covered, freed = offset - number('committed'), 0
if covered < 0 then return 1 end
if covered > 0 then
    for _, size in ipairs(redis.call('LPOP', sizes, covered)) do freed = freed + size end
    redis.call('XTRIM', log, 'MINID', offset + 1)
end
local commits = redis.call('HINCRBY', meta, 'commits', 1)
redis.call('HSET', meta, 'committed', offset, 'log_bytes', number('log_bytes') - freed)
for at = 4, first_put - 1 do
    redis.call('HDEL', state, ARGV[at])
    redis.call('ZREM', written, ARGV[at])
end
for at = first_put, #ARGV, 2 do
    redis.call('HSET', state, ARGV[at], ARGV[at + 1])
    redis.call('ZADD', written, commits, ARGV[at])
end
return 1
"""

BEGIN_SNAPSHOT = f"""{_READS}{_NUMBER}{LUA_HISTORY}
return {{history, number('commits'), redis.call('HKEYS', state)}}
"""

# ARGV: the count of commits when the snapshot began. Returns, from one moment, all that a copy made since
# then may lack.
FINISH_SNAPSHOT = f"""{_READS}{_NUMBER}{LUA_HISTORY}
local changed = {{}}
for at, key in ipairs(redis.call('ZRANGE', written, '(' .. ARGV[1], '+inf', 'BYSCORE')) do
    changed[at] = {{key, redis.call('HGET', state, key)}}
end
local tail = redis.call('XRANGE', log, '-', '+')
return {{history, number('committed'), redis.call('HKEYS', state), changed, tail}}
"""

# ARGV: offset. Returns 0 unless the partition is empty and free.
BEGIN_RESTORE = f"""{_TAKES_MEMORY}{_LEASE}
if holder or number('head') > 0 or redis.call('EXISTS', state) == 1 then return 0 end
redis.call('HSET', meta, 'head', ARGV[1], 'committed', ARGV[1], 'history', '')
return 1
"""

# ARGV: worker, microseconds. Tokens follow the clock, so one that a failover lost is not given out again.
ACQUIRE = f"""{_RUNS_WHEN_FULL}{_LEASE}
if holder and holder ~= ARGV[1] then return false end
token = math.max(number('token') + 1, now_us)
redis.call('HSET', meta, 'token', token, 'history', history, 'worker', ARGV[1], 'until', now_us + ARGV[2])
return token
"""

# ARGV: token, microseconds.
RENEW = f"""{_RUNS_WHEN_FULL}{_LEASE}
if token ~= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', meta, 'until', now_us + ARGV[2])
return 1
"""

HOLDER = f"{_READS}{_LEASE}return holder"

# KEYS: the store's description. ARGV: layout, partitions. Writes it if it is absent.
DESCRIBE = """#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[1]) == 0 then
    redis.call('HSET', KEYS[1], 'layout', ARGV[1], 'partitions', ARGV[2])
end
"""

# KEYS: the workers. ARGV: worker, URL, microseconds. Returns the live workers and their URLs.
HEARTBEAT = f"""#!lua flags=allow-oom{_CLOCK}
redis.call('HSET', KEYS[1], ARGV[1], string.format('%d %s', now_us + ARGV[3], ARGV[2]))
local all, live = redis.call('HGETALL', KEYS[1]), {{}}
for at = 1, #all, 2 do
    local until_us, url = string.match(all[at + 1], '(%d+) (.*)')
    if tonumber(until_us) > now_us then
        table.insert(live, {{all[at], url}})
    else
        redis.call('HDEL', KEYS[1], all[at])
    end
end
return live
"""

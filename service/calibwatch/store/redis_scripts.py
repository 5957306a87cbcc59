"""The steps that must be atomic on the server.

Redis checks a script that has a ``#!lua`` line against maxmemory once, before it starts, so none stops half
way. Only those that take in new data are refused by a full server; commits and leases get through, because
they are how it empties. Numbers stay out of ``..``, which prints only 14 digits.
"""

from calibwatch.store.redis_client import LUA_HISTORY

# The keys of one partition, in the order in which every script below gets them.
PARTS = ("meta", "log", "sizes", "state", "values")

_KEYS = "local meta, log, sizes, state, values = unpack(KEYS)\n"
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
_HISTORY = f"""{LUA_HISTORY}
if history == '' then
    return redis.error_reply('ERR scripts cannot call INFO here, so a failover would go unseen. '
        .. 'Allow +info for this user. Redis Cloud and Redis Enterprise cannot be the store')
end
"""
TRY_HISTORY = _READS + _HISTORY
_LEASE = f"""{_NUMBER}{_CLOCK}{_HISTORY}
local token = redis.call('HGET', meta, 'history') == history and number('token')
local holder = token and number('until') > now_us and redis.call('HGET', meta, 'worker')
-- Tokens follow the clock, so one that a failover lost is not given out again.
local function grant(worker, until_us)
    local granted = math.max(number('token') + 1, now_us)
    redis.call('HSET', meta, 'token', granted, 'history', history, 'worker', worker, 'until', until_us)
    return granted
end
"""

# Eviction, or a stray DEL, takes a partition's keys one by one. What is left then disagrees, and nothing more
# is written to it: events would get 202 and never be counted, and a checkpoint would hide the gap.
_IF_WHOLE = """
local logged, keys = number('head') - number('committed'), redis.call('HLEN', state)
if redis.call('XLEN', log) ~= logged or redis.call('LLEN', sizes) ~= logged
    or redis.call('HLEN', values) < keys or (keys == 0 and number('has_state') == 1) then
    return redis.error_reply(
        'ERR some of the keys ' .. string.sub(meta, 1, -5) .. '* were evicted or deleted; restore a backup')
end
"""
CHECK = f"{_READS}{_NUMBER}{_IF_WHOLE}"

# ARGV: the records. Returns the offset of the last.
APPEND = f"""{_TAKES_MEMORY}{_NUMBER}{_IF_WHOLE}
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

# A commit is three steps, so that a large one never holds the server for long. OPEN reserves ids for its
# values, STAGE stores a few of them, and COMMIT points the keys at them all at once. Each starts with the
# token, and the last two go on with what OPEN returned.
FENCED, SUPERSEDED = 0, -1
_IF_HOLDER = f"""{_RUNS_WHEN_FULL}{_LEASE}
if token ~= tonumber(ARGV[1]) then return {FENCED} end
"""
_IF_OPEN = f"""{_IF_HOLDER}
if number('open') ~= tonumber(ARGV[2]) then return {SUPERSEDED} end
"""

# ARGV: token, the number of values. Drops what an unfinished commit staged, and returns the first id.
OPEN = f"""{_IF_HOLDER}{_IF_WHOLE}
local first = number('reserved') + 1
if number('open') > 0 then
    for id = number('open'), first - 1 do redis.call('HDEL', values, id) end
end
redis.call('HSET', meta, 'open', first, 'reserved', first + ARGV[2])
return first
"""

# ARGV: token, first id, then ids and values.
STAGE = f"""{_IF_OPEN}
redis.call('HSET', values, unpack(ARGV, 3))
return 1
"""

# ARGV: token, first id, offset, the number of values, their keys in order, then the keys to delete.
COMMIT = f"""{_IF_OPEN}
local offset, last_put = tonumber(ARGV[3]), 4 + ARGV[4]
if offset > number('head') then return {FENCED} end
local covered, freed = offset - number('committed'), 0
if covered < 0 then return 1 end
if covered > 0 then
    for _, size in ipairs(redis.call('LPOP', sizes, covered)) do freed = freed + size end
    redis.call('XTRIM', log, 'MINID', offset + 1)
end
redis.call('HSET', meta, 'open', 0, 'committed', offset, 'log_bytes', number('log_bytes') - freed)
for at = #ARGV, 5, -1 do
    local replaced = redis.call('HGET', state, ARGV[at])
    if replaced then redis.call('HDEL', values, replaced) end
    if at > last_put then
        redis.call('HDEL', state, ARGV[at])
    else
        redis.call('HSET', state, ARGV[at], ARGV[2] + at - 5)
    end
end
redis.call('HSET', meta, 'has_state', redis.call('EXISTS', state))
return 1
"""

BEGIN_SNAPSHOT = f"""{_READS}{_NUMBER}{_IF_WHOLE}{_HISTORY}
return {{history, redis.call('HVALS', state)}}
"""

# ARGV: the highest id that the caller has copied. Returns one moment's keys and ids, newer values, and log.
FINISH_SNAPSHOT = f"""{_READS}{_NUMBER}{_HISTORY}
local pointers, newer = redis.call('HGETALL', state), {{}}
for at = 2, #pointers, 2 do
    local id = pointers[at]
    if tonumber(id) > tonumber(ARGV[1]) then table.insert(newer, {{id, redis.call('HGET', values, id)}}) end
end
return {{history, number('committed'), pointers, newer, redis.call('XRANGE', log, '-', '+')}}
"""

# ARGV: offset. Returns a token to commit the state with, or 0 unless the partition is empty and free.
BEGIN_RESTORE = f"""{_TAKES_MEMORY}{_LEASE}
if holder or number('head') > 0 or redis.call('EXISTS', state) == 1 then return 0 end
redis.call('HSET', meta, 'head', ARGV[1], 'committed', ARGV[1])
return grant('', 0)
"""

# ARGV: worker, microseconds.
ACQUIRE = f"""{_RUNS_WHEN_FULL}{_LEASE}
if holder and holder ~= ARGV[1] then return false end
return grant(ARGV[1], now_us + ARGV[2])
"""

# ARGV: token, microseconds.
RENEW = f"""{_IF_HOLDER}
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

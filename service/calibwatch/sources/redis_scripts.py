"""The consumer group's side of reading a stream. KEYS is the stream; all of these run on a full server."""

from calibwatch.store.redis_client import LUA_HISTORY

_PRELUDE = """#!lua flags=allow-oom
local stream, name = KEYS[1], 'calibwatch'
local function fields(flat)
    local named = {}
    for at = 1, #flat, 2 do named[flat[at]] = flat[at + 1] end
    return named
end
local function list(what, ...)
    local rows = redis.call('EXISTS', stream) == 1 and redis.call('XINFO', what, stream, ...) or {}
    for at, flat in ipairs(rows) do rows[at] = fields(flat) end
    return rows
end
local function own_group()
    for _, group in ipairs(list('GROUPS')) do
        if group.name == name then return group end
    end
end
local function incarnation()
    for _, consumer in ipairs(list('CONSUMERS', name)) do
        local found = string.match(consumer.name, '^since%-(%d+)$')
        if found then return found end
    end
end
local function sortable(id)
    local time, sequence = string.match(id, '(%d+)-(%d+)')
    return string.rep('0', 20 - #time) .. time .. string.rep('0', 20 - #sequence) .. sequence
end
local function finished_id(group)
    if group.pending == 0 then return group['last-delivered-id'] end
    local oldest = redis.call('XPENDING', stream, group.name)[2]
    local before = oldest ~= '0-1' and redis.call('XREVRANGE', stream, '(' .. oldest, '-', 'COUNT', 1)[1]
    return before and before[1] or '0-0'
end
local function trim()
    local last
    for _, each in ipairs(list('GROUPS')) do
        local finished = finished_id(each)
        if not last or sortable(finished) < sortable(last) then last = finished end
    end
    if last == fields(redis.call('XINFO', 'STREAM', stream))['last-generated-id'] then
        redis.call('XTRIM', stream, 'MAXLEN', 0)
    else
        local kept = redis.call('XRANGE', stream, '(' .. last, '+', 'COUNT', 1)[1]
        redis.call('XTRIM', stream, 'MINID', kept and kept[1] or last)
    end
end
"""

# Returns the server's history, the stream's incarnation, the last acknowledged id, and the stream's length.
# The group's one consumer is named for when it was made, so that a stream that is deleted and made again,
# perhaps with the same ids, is told from the old one. Entries that someone took from the group with
# XREADGROUP are put back.
LOCATE = f"""{_PRELUDE}{LUA_HISTORY}
if not own_group() then redis.call('XGROUP', 'CREATE', stream, name, '0', 'MKSTREAM') end
local group = own_group()
local acknowledged = finished_id(group)
if group.pending > 0 then
    redis.call('XGROUP', 'SETID', stream, name, acknowledged)
    for _, taker in ipairs(redis.call('XPENDING', stream, name)[4]) do
        redis.call('XGROUP', 'DELCONSUMER', stream, name, taker[1])
    end
end
if not incarnation() then
    local clock = redis.call('TIME')
    redis.call('XGROUP', 'CREATECONSUMER', stream, name, string.format('since-%s%06d', clock[1], clock[2]))
end
return {{history, incarnation(), acknowledged, redis.call('XLEN', stream)}}
"""

# ARGV: history, incarnation, the id that reading began after, the last id read, the number of entries.
# If the server restarted since the poll, what was stored on it may be gone, so the entries stay.
ACKNOWLEDGE = f"""{_PRELUDE}{LUA_HISTORY}
local group, last = own_group(), ARGV[4]
if not group or history ~= ARGV[1] or incarnation() ~= ARGV[2] then return end
if sortable(last) <= sortable(group['last-delivered-id']) then return end

local about = fields(redis.call('XINFO', 'STREAM', stream))
local read = -1
if last == about['last-generated-id'] then
    read = about['entries-added']
elseif group.lag and group['last-delivered-id'] == ARGV[3] then
    read = about['entries-added'] - math.min(group.lag, about.length) + ARGV[5]
end
redis.call('XGROUP', 'SETID', stream, name, last, 'ENTRIESREAD', read)
trim()
"""

# It trims too: another group may be the last to finish, and a full server gets no entry to acknowledge.
LAG = f"""{_PRELUDE}
local group = own_group()
if group and redis.call('XLEN', stream) > 0 then trim() end
local length = redis.call('XLEN', stream)
if not group or length == 0 then return length end
local first = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1][1]
if sortable(first) > sortable(group['last-delivered-id']) then return length end
return group.lag and group.lag + group.pending
"""

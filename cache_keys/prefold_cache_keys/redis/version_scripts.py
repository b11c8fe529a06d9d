"""The Lua that reads and writes versions.

A subject's denials are one JSON list in its hash, which every release reads and writes. A long list also gets a set,
its index. That holds the generation which it was made from, and counts only while this is the subject's. So a
writer that knows nothing of it cannot leave it wrong, and it may be lost at any time.

KEYS: the store, its list of written labels, a hash for each label (subjects first), then each subject's index.
ARGV: a random token, the epoch and the count of writes that the caller last saw, the number of subjects, then the
script's own.
"""

from prefold_cache_keys.protocols import FORMAT, MINTED_SECONDS

SHORT_LIST_BYTES = 256
INDEX_SECONDS = 86_400
MAX_LOOKUPS = 5000  # in one call, which then takes a few milliseconds

_PRELUDE = f"""
local store, fresh, subjects = KEYS[1], ARGV[1], tonumber(ARGV[4])
local labels = #KEYS - 2 - subjects
local function hash_of(i) return KEYS[2 + i] end
local function index_of(i) return KEYS[2 + labels + i] end
local function list_of(i) return cjson.decode(redis.call('HGET', hash_of(i), 'denied') or '[]') end
local function set_of(list)
    local set = {{}}
    for _, id in ipairs(list) do set[id] = true end
    return set
end

local epoch, writes, format = unpack(redis.call('HMGET', store, 'epoch', 'writes', 'format'))
writes = tonumber(writes) or 0
if (tonumber(format) or 0) > {FORMAT} then
    return redis.error_reply('ERR the store has format ' .. format .. ', from a later prefold; this one reads {FORMAT}')
end
if not epoch or (epoch == ARGV[2] and writes < tonumber(ARGV[3])) then
    epoch = writable and fresh or ''
    if writable then redis.call('HSET', store, 'epoch', epoch, 'format', {FORMAT}) end
end
"""
# A replica refuses a script that may write, as it should, since its answer could be stale. A full server accepts it.
_WRITING = f"#!lua flags=allow-oom\nlocal writable = true{_PRELUDE}"
_NOT_WRITING = f"#!lua flags=no-writes\nlocal writable = false{_PRELUDE}"

# ARGV: whether to mint, whether the first subject may take as long as it needs, and the documents' ids as JSON.
# Returns JSON: the epoch, the writes, and a state for each label, or false where that would have taken too long.
_READ = f"""
local documents, wanted, lookups = cjson.decode(ARGV[7]), nil, {MAX_LOOKUPS}

local function in_thousands(command, key, ids, each)
    for from = 1, #ids, 1000 do
        local reply = redis.call(command, key, unpack(ids, from, math.min(from + 999, #ids)))
        if each then for at, answer in ipairs(reply) do each(ids[from + at - 1], answer) end end
    end
end

local function denied_to(i, generation)
    local bytes, found = redis.call('HSTRLEN', hash_of(i), 'denied'), {{}}
    local stamp, patient = '\\n' .. generation, i == 1 and ARGV[6] == '1'  -- no id holds a line end
    if bytes > {SHORT_LIST_BYTES} and redis.call('SISMEMBER', index_of(i), stamp) == 1 then
        if #documents > lookups and not patient then return nil end
        lookups = lookups - #documents
        in_thousands('SMISMEMBER', index_of(i), documents, function(id, held)
            if held == 1 then found[#found + 1] = id end
        end)
    elseif bytes <= {SHORT_LIST_BYTES} or patient then
        local list = list_of(i)
        wanted = wanted or set_of(documents)
        for _, id in ipairs(list) do
            if wanted[id] then found[#found + 1] = id end
        end
        if bytes > {SHORT_LIST_BYTES} and writable then
            redis.call('UNLINK', index_of(i))
            list[#list + 1] = stamp
            in_thousands('SADD', index_of(i), list)
            redis.call('EXPIRE', index_of(i), {INDEX_SECONDS})
        end
    else
        return nil
    end
    return found
end

local answer = {{epoch, writes}}
for i = 1, labels do
    local generation, version, revoked = unpack(redis.call('HMGET', hash_of(i), 'generation', 'version', 'revoked'))
    local denied = {{}}
    if generation and i <= subjects and #documents > 0 then denied = denied_to(i, generation) end
    if not generation and ARGV[5] == '1' and writable then
        generation = fresh
        redis.call('HSET', hash_of(i), 'generation', fresh)
        redis.call('EXPIRE', hash_of(i), {MINTED_SECONDS})
    end
    if epoch == '' or not generation then generation = '' end
    answer[2 + i] = denied and {{generation, version or cjson.null, revoked == '1', denied}} or false
end
return cjson.encode(answer)
"""
READ = _WRITING + _READ
READ_ONLY = _NOT_WRITING + _READ

# ARGV: the most denials that a list may grow to (0 for any number), and a change for each label as JSON.
# Returns the epoch and the writes, then each subject's list as it was, where the change may have lifted some of it.
# If a list would be too long, it changes nothing and returns that subject's number, from 1.
WRITE = f"""{_WRITING}
local most, changes, before = tonumber(ARGV[5]), cjson.decode(ARGV[6]), {{}}
for i = 1, subjects do
    local change = changes[i]
    local lifts = change.fields.denied or #change.allow > 0
    local held = lifts and redis.call('HGET', hash_of(i), 'denied')
    before[i] = held ~= change.fields.denied and held
    if #change.deny + #change.allow > 0 then
        local old, new, skipped = list_of(i), {{}}, set_of(change.allow)
        for _, id in ipairs(change.deny) do
            if not skipped[id] then new[#new + 1], skipped[id] = id, true end
        end
        for _, id in ipairs(old) do
            if not skipped[id] then new[#new + 1] = id end
        end
        if most > 0 and #new > math.max(most, #old) then return i end
        change.fields.denied = #new > 0 and cjson.encode(new) or '[]'
    end
end
for i, change in ipairs(changes) do
    if i <= subjects then redis.call('UNLINK', index_of(i)) end
    redis.call('HSET', hash_of(i), 'generation', fresh)
    for name, value in pairs(change.fields) do redis.call('HSET', hash_of(i), name, value) end
    redis.call('PERSIST', hash_of(i))
    redis.call('ZADD', KEYS[2], 0, change.digest)
end
return {{epoch, redis.call('HINCRBY', store, 'writes', 1), before}}
"""

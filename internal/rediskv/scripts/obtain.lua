-- Locks an operation that has no entry, and otherwise reports the entry. So a replay writes nothing.
--
-- KEYS: the main key; the book's key and the index, unless a Cluster is moving their slot.
-- ARGV: the lock; the book, or ''; the time to live, unless a free key must stay free.
--   redislock's script reads the first and the third. It would read the second only of a key that is taken.
-- Replies: 0 if it took the lock, -1 if it may not, a completed value, or {any other value, its time to live}.
local key, notes, index = KEYS[1], KEYS[2], KEYS[3]
local book, ttl = ARGV[2], ARGV[3]

local value = redis.pcall('GET', key)
if value then
	if type(value) == 'table' then
		if not string.find(value.err, 'WRONGTYPE') then return value end
		value = ''
	end
	return string.sub(value, 1, 1) == 'R' and value or {value, redis.call('PTTL', key)}
end
if not ttl then return -1 end

local function obtain(KEYS)
	-- REDISLOCK: its own script takes the place of this line.
end
if not obtain({key}) then return redis.error_reply('ERR redislock did not take a free key') end
if notes and book ~= '' then redis.call('SET', notes, book, 'PX', ttl) end
-- This is the hint of index.lua.
if index then redis.call('ZADD', index, string.sub(book, 18, 18) == 'r' and '1' or '0', key) end
return 0

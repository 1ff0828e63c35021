package rediskv

import "github.com/redis/go-redis/v9"

// The scripts get the main key, the book's key and the index, in that order. The index is left out where it does not
// matter, and the book's key while a Cluster has it on another node. Redis undoes nothing when a script fails,
// so a command that an ACL may forbid comes before any change, or its failure is ignored.

// A script that changes an entry replies with the book's time to live, or with one of these.
const (
	replyRefused   = -1 // the claim does not hold the lock, or the entry has changed
	replyNotesLost = -2
)

// Every script begins by reading its key. value is false if there is none, and "" if it is of another type.
const read = `
local key, notes, index = KEYS[1], KEYS[2], KEYS[3]
local value = redis.pcall('GET', key)
if type(value) == 'table' then
	if not string.find(value.err, 'WRONGTYPE') then return value end
	value = ''
end
`

// A holder's ARGV begins with its owner and the entry's new time to live.
const readOwn = read + `
local owner, ttl = ARGV[1], ARGV[2]
local kind = value and string.sub(value, 1, 1)
local held = (kind == 'L' or kind == 'T') and #value == 62 and string.sub(value, 2, 17) == owner and string.byte(value, 18) <= 2
local stepped = held and string.byte(value, 18) == 2
`

// ARGV goes on with the holder's lock in both versions.
const readLock = readOwn + `
local lock = string.sub(stepped and ARGV[4] or ARGV[3], 2)
`

// book is "" if there is none.
const readBook = `
local book = notes and redis.pcall('GET', notes)
if type(book) ~= 'string' then book = '' end
`

// Of a book that may be large, this reads only the header.
const readHeader = `
local book = notes and redis.pcall('GETRANGE', notes, 0, 25) or ''
if type(book) == 'table' then
	if not string.find(book.err, 'WRONGTYPE') then return redis.error_reply('ERR +getrange: ' .. book.err) end
	book = ''
end
`

const readClock = `
local time = redis.pcall('TIME')
if time.err then return redis.error_reply('ERR +time: ' .. time.err) end
now = string.sub('000000000' .. time[1], -10) .. string.sub('00000' .. time[2], -6)
`

// describe empties a book that is another entry's, and works out the Version. Two runs can end
// with the same bytes, so the book of a completed entry must also expire when the entry does.
const describe = `
local left, done = redis.call('PTTL', key), string.sub(value, 1, 1) == 'R'
local binding = done and string.sub(redis.sha1hex(value), 1, 16) or string.sub(value, 2, 17)
if string.sub(book, 1, 17) ~= '\1' .. binding or done and math.abs(redis.call('PTTL', notes) - left) > 1000 then
	book, size = '', 0
end
local version = redis.sha1hex(binding .. string.sub(book, 1, 26) .. size)
`

// touch writes, and changes nothing. WAIT counts only what its own connection has written. And out of memory,
// Redis refuses a SET unless the script has written before it, whereas a run that was let in must be able to end.
const touch = `
local lasts = redis.call('PTTL', key)
if lasts > 0 or not value then redis.call('PEXPIRE', key, lasts) end
`

// The index lasts as long as its last entry. Without +sadd the store goes on, and Unfinished says what it lacks.
const addToIndex = `
if index and type(redis.pcall('SADD', index, key)) ~= 'table' and redis.call('PTTL', index) < tonumber(ttl) then
	redis.call('PEXPIRE', index, ttl)
end
`

const dropFromIndex = `
if index then redis.pcall('SREM', index, key) end
`

// storeLock writes kind and lock, and has the other keys last as long.
const storeLock = `
redis.call('SET', key, kind .. lock, 'PX', ttl)
if notes then redis.call('PEXPIRE', notes, ttl) end` + addToIndex + `
return tonumber(ttl)
`

const deleteAll = `
redis.call('DEL', key, notes or key)` + dropFromIndex + `
return 0
`

// obtainSource puts redislock's script in the place of %s. ARGV: redislock's three, and the book if there is one.
const obtainSource = read + `
if value then
	if string.sub(value, 1, 1) == 'R' then return value end
	return {value, redis.call('PTTL', key)}
end
local function obtain(KEYS)
%s
end
if not obtain({key}) then return redis.error_reply('ERR redislock did not take a free key') end
local ttl = ARGV[3]
if notes then redis.call('SET', notes, ARGV[4], 'PX', ttl) end` + addToIndex + `
return 0`

// The scripts of a lock's holder.
var (
	// ARGV[3] is the book to give the entry if it has none.
	confirmScript = redis.NewScript(readOwn + `
if not held then return -1 end` + touch + `
if notes and not stepped then` + readBook + `
	if string.sub(book, 1, 17) ~= '\1' .. owner then redis.call('SET', notes, ARGV[3], 'PX', ttl) end
end
return 0`)

	renewScript = redis.NewScript(readLock + `
if not held then return -1 end` + touch + storeLock)

	// ARGV[3] is the completed value. ARGV[4], if notes are retained, is a book that is bound to that value.
	completeScript = redis.NewScript(readOwn + `
if value and not held then
	if value ~= ARGV[3] then return -1 end` + touch + `
	return 0
end
local kept = ARGV[4]
if kept and held then` + readBook + `
	if string.sub(book, 1, 17) == '\1' .. owner then kept = string.sub(kept, 1, 18) .. string.sub(book, 19) end
end
if notes and not kept then redis.call('DEL', notes) else redis.call('PEXPIRE', key, ttl) end -- either does for a touch
redis.call('SET', key, ARGV[3], 'PX', ttl)
if kept then redis.call('SET', notes, kept, 'PX', ttl) end` + dropFromIndex + `
return 0`)

	releaseScript = redis.NewScript(readLock + `
if not held then return -1 end
if kind == 'L' then` + deleteAll + `end
kind = 'A'` + touch + storeLock)

	// ARGV[5] is the book for an entry that is gone.
	abandonScript = redis.NewScript(readLock + `
if value and not held then return -1 end
kind = 'A'` + touch + `
if notes and not value then
	if ARGV[5] == '' then redis.call('DEL', notes) else redis.call('SET', notes, ARGV[5], 'PX', ttl) end
end` + storeLock)

	// ARGV[5] is the note without its time, and ARGV[6] an empty book.
	annotateScript = redis.NewScript(readLock + `local now` + readClock + readHeader + `
if not held then return -1 end
local bound = string.sub(book, 1, 17) == '\1' .. owner
if stepped and not bound then return -2 end` + touch + `
if not bound then redis.call('SET', notes, ARGV[6], 'PX', ttl) end
local appended = redis.pcall('APPEND', notes, ARGV[5] .. now)
if type(appended) == 'table' then return redis.error_reply('ERR +append: ' .. appended.err) end
if string.sub(ARGV[5], 1, 1) == 'S' then lock = string.sub(ARGV[4], 2) end` + storeLock)
)

// ARGV begins with a snapshot's guard. A renewal shows only in the time to live.
const readUnchanged = read + readBook + `
if not value then return -1 end
local size = #book` + describe + `
local unchanged = version == ARGV[1] and string.sub(value, 1, 62) == ARGV[2] and (ARGV[3] == '-1' or left <= tonumber(ARGV[3]))
`

// The scripts of those who hold no lock.
var (
	// ARGV[1] is 1 to read the clock.
	snapshotScript = redis.NewScript(read + `
local now = ''
if ARGV[1] == '1' then` + readClock + `end
if not value then return 0 end` + readBook + `
local size = #book` + describe + `
return {value, left, book, version, now}`)

	// summaryScript replies as snapshotScript does, with only the beginning of each value. It also tidies the index.
	summaryScript = redis.NewScript(read + readHeader + `
if not value then` + dropFromIndex + `return 0 end
local size = book == '' and 0 or redis.pcall('STRLEN', notes)
if type(size) == 'table' then return redis.error_reply('ERR +strlen: ' .. size.err) end` + describe + `
if string.sub(book, 18, 18) ~= 'r' then` + dropFromIndex + `
elseif index and redis.call('PTTL', index) < left - 1000 then redis.call('PEXPIRE', index, left) end
return {string.sub(value, 1, 62), left, book, version, ''}`)

	// ARGV goes on with the new value, its time to live, its book or "", and an amendment's token or "".
	// Only an amendment goes through when Redis is out of memory.
	replaceScript = redis.NewScript(readUnchanged + `
local ttl, token = ARGV[5], ARGV[7]
local repeated = token ~= '' and string.sub(book, 19, 26) == token
if not unchanged and not repeated then return -1 end
if token ~= '' then` + touch + `end
if repeated then return 0 end
redis.call('SET', key, ARGV[4], 'PX', ttl)
if ARGV[6] == '' then redis.call('DEL', notes) else redis.call('SET', notes, ARGV[6], 'PX', ttl) end
if string.sub(ARGV[6], 18, 18) == 'r' then` + addToIndex + `else` + dropFromIndex + `end
return 0`)
)

const forgetSource = readUnchanged + `
if not unchanged then return -1 end` + deleteAll

// These get only the book's key, while a Cluster moves its slot.
var (
	// A script cannot begin unless all its keys are on one node. The empty book is ignored.
	reserveScript = redis.NewScript(`
redis.call('SET', KEYS[1], '', 'NX', 'PX', 60000)
return 0`)

	// ARGV: the owner, and the book's time to live, which deletes it if it is 0.
	followScript = redis.NewScript(read + `
if value and string.sub(value, 1, 17) == '\1' .. ARGV[1] then redis.call('PEXPIRE', key, ARGV[2]) end
return 0`)
)

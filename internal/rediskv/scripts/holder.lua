-- Everything that the holder of a lock does. value.go and book.go describe the bytes.
--
-- ARGV: the owner; the entry's new time to live; its new value; the action, if it is not just to complete; then what the action says.
-- Replies: the book's time to live; -1 if the claim does not hold the lock; -2 if its steps' notes are lost.
local owner, ttl, action = ARGV[1], ARGV[2], ARGV[4] or 'complete'

local value = read('GET', key)
local kind = value and string.sub(value, 1, 1)
local held = (kind == 'L' or kind == 'T') and #value == 62 and string.sub(value, 2, 17) == owner and string.byte(value, 18) <= 2
local stepped = held and string.byte(value, 18) == 2

-- A write that changes nothing. WAIT counts only what its own connection has written. And out of memory,
-- Redis refuses a SET unless the script has written before it, whereas a run that was let in must be able to end.
local function touch()
	local left = redis.call('PTTL', key)
	if left > 0 or not value then redis.call('PEXPIRE', key, left) end
end

-- complete: if notes are retained, a book that is bound to the new value.
if action == 'complete' then
	local done, kept = ARGV[3], ARGV[5]
	if value and not held then
		if value ~= done then return -1 end
		touch()
		return 0
	end
	local book = kept and held and read('GET', notes)
	if book and string.sub(book, 1, 17) == '\1' .. owner then kept = string.sub(kept, 1, 18) .. string.sub(book, 19) end
	if index and not kept then unfile(placeOf(headOf(value)), hint) else touch() end -- either does for a touch
	if notes and not kept then redis.call('DEL', notes) end
	redis.call('SET', key, done, 'PX', ttl)
	if kept then
		redis.call('SET', notes, kept, 'PX', ttl)
		refile(done)
	end
	return 0
end

if not held and (value or action ~= 'abandon') then return -1 end
touch()

-- The other actions: the new value for an entry with steps; the book for an entry that lacks one, or ''.
local lock, newBook = stepped and ARGV[5] or ARGV[3], ARGV[6]

if action == 'confirm' then
	if notes and not stepped and read('GETRANGE', notes, 0, 16) ~= '\1' .. owner then
		redis.call('SET', notes, newBook, 'PX', ttl)
	end
	refile(value)
	return 0
elseif action == 'release' and kind == 'L' then
	if index then unfile(placeOf(headOf(value)), hint) end
	redis.call('DEL', key, notes or key)
	return 0
elseif action == 'release' or action == 'abandon' then
	kind = 'A'
	if notes and not value and newBook == '' then
		redis.call('DEL', notes)
	elseif notes and not value then
		redis.call('SET', notes, newBook, 'PX', ttl)
	end
elseif action == 'annotate' then -- then the note, without its time
	local note, time = ARGV[7], redis.call('TIME')
	if read('GETRANGE', notes, 0, 16) ~= '\1' .. owner then
		if stepped then return -2 end
		redis.call('SET', notes, newBook, 'PX', ttl)
	end
	redis.call('APPEND', notes, note .. string.sub('000000000' .. time[1], -10) .. string.sub('00000' .. time[2], -6))
	if string.sub(note, 1, 1) == 'S' then lock = ARGV[5] end
end

-- This is all that renew does.
value = kind .. string.sub(lock, 2)
redis.call('SET', key, value, 'PX', ttl)
if notes then redis.call('PEXPIRE', notes, ttl) end
refile(value)
return tonumber(ttl)

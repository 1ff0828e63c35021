-- The index. This file comes before holder.lua, replace.lua and snapshot.lua, which call its functions.
--
-- The index is a sorted set, and is derived from the entries alone. A running entry has only a hint there, which is its main key.
-- Any other is filed under its place, which is its tags, the time at which it started, and its ID:
--   'o' .. place            its shelf, and when it was abandoned or wakes
--   'x' .. place            when it expires
--   's', 'k', 't' .. place  its scope, key and target tag
-- A score is a band, and a number within it. index.go names the bands.
--
-- KEYS: the main key; the book's key; the index. While a Cluster moves their slot, the last one or two can be missing.
-- A script may then not use a key that it has deleted or emptied, so that is always its last use.
local key, notes, index = KEYS[1], KEYS[2], KEYS[3]
local id, hint = string.sub(key, -32), key

-- A key of another type reads as ''.
local function read(...)
	local reply = redis.pcall(...)
	if type(reply) ~= 'table' then return reply end
	if string.find(reply.err, 'WRONGTYPE') then return '' end
	error(reply.err)
end

-- headOf returns the header and the position in the book of the entry with this value, or '' if it has no book.
-- Two runs can end with the same bytes, so the book of a completed entry must also expire when the entry does.
local function headOf(value)
	if not value then return '' end
	local head, done = read('GETRANGE', notes, 0, 48), string.sub(value, 1, 1) == 'R'
	local binding = done and string.sub(redis.sha1hex(value), 1, 16) or string.sub(value, 2, 17)
	if string.sub(head, 1, 17) ~= '\1' .. binding then return '' end
	if done and math.abs(redis.call('PTTL', notes) - redis.call('PTTL', key)) > 1000 then return '' end
	return string.sub(head, 27, 27) == 'P' and head or string.sub(head, 1, 26)
end

-- stampOf changes with the entry and its book, but not with a renewal.
local function stampOf(value, head)
	return redis.sha1hex(value) .. string.sub(head, 1, 26) .. (head == '' and 0 or redis.call('STRLEN', notes))
end

local function placeOf(head)
	return (#head == 49 and string.sub(head, 30, 45) or string.rep('\0', 16)) .. id
end

-- unfile removes a place's members, and any others that it is given.
local function unfile(place, ...)
	redis.call('ZREM', index, 'o' .. place, 'x' .. place, 's' .. place, 'k' .. place, 't' .. place, ...)
end

-- refile brings the index up to date with the entry. value is the entry's, or false if there is none.
-- former, if it is given, is where the entry was filed before.
local function refile(value, former)
	if not index then return end
	local function number(bytes, from, to)
		local n = 0
		for i = from, to do n = n * 256 + string.byte(bytes, i) end
		return n
	end
	local function score(band, n) return string.format('%.0f', band * 17592186044416 + n) end -- 2^44
	-- Out of memory, Redis refuses ZADD unless the script has written before it.
	local function add(...)
		redis.call('ZREM', index, '')
		redis.call('ZADD', index, ...)
	end

	local head, kind, left = headOf(value), string.sub(value or '', 1, 1), value and redis.call('PTTL', key) or -1
	local place, listing = placeOf(head), string.sub(head, 18, 18)
	local keep = (kind == 'L' or kind == 'T' or kind == 'A') and #value >= 62 and number(value, 19, 26)
	if left < 0 or not keep and head == '' then return unfile(former or place, hint) end
	if keep and kind ~= 'A' and left > keep then
		local wanted = listing == 'r' and 1 or 0
		if not former and tonumber(redis.call('ZSCORE', index, hint) or -1) == wanted then return end
		add(wanted, hint)
		return unfile(former or place)
	end

	local time = redis.call('TIME')
	local now = time[1] * 1000 + math.floor(time[2] / 1000)
	-- The ID spreads the entries of one tag over many scores, so that they can be read in pages.
	local spread = tonumber(string.sub(redis.sha1hex(id), 1, 7), 16)
	local function tag(band, at) return score(band, number(place, at, at + 1) * 268435456 + spread) end -- 2^28
	add(score(6, now + left), 'x' .. place, tag(7, 3), 's' .. place, tag(8, 5), 'k' .. place, tag(9, 7), 't' .. place)
	if former and former ~= place then unfile(former) end

	local rest, shelf = keep and #value == 71 and string.sub(value, 59, 59), nil
	if rest == 'z' and left > number(value, 60, 67) then
		shelf = score(3, now + left - number(value, 60, 67))
	elseif rest == 'u' then
		shelf = score(listing == 'r' and 2 or 5, now + left - keep)
	elseif keep then
		shelf = score(listing == 'r' and 1 or 4, now + left - keep)
	elseif listing == 'l' then
		shelf = score(4, now + left)
	end
	if not shelf then
		redis.call('ZREM', index, 'o' .. place)
	elseif math.abs(shelf - (redis.call('ZSCORE', index, 'o' .. place) or 0)) > 10 then -- less is only the clocks' rounding
		redis.call('ZADD', index, shelf, 'o' .. place)
	end
	redis.call('ZREM', index, hint)

	-- Each entry that is filed clears out a few that have expired, so the index cannot outgrow the entries.
	for _, member in ipairs(redis.call('ZRANGEBYSCORE', index, score(6, 0), score(6, now - 1), 'LIMIT', 0, 4)) do
		unfile(string.sub(member, 2))
	end
end

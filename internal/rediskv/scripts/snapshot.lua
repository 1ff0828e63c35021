-- Reads an entry and its book at one moment. Given the index, it also mends what that says of the entry.
--
-- ARGV: 'whole', or 'heads' for only the beginning of each value; the place under which the entry was found, or ''.
-- Replies: 0 if there is no entry, or {value, time to live, stamp, book, seconds, microseconds}.
local whole, found = ARGV[1] == 'whole', ARGV[2]

local value = read('GET', key)
local head = headOf(value)
if index then
	local place = placeOf(head)
	local resting = value and (string.sub(value, 1, 1) == 'A' or string.sub(head, 18, 18) == 'l')
	local filed = resting and (found == '' or found == place) and redis.call('ZSCORE', index, 'o' .. place)
	if not filed or redis.call('ZSCORE', index, hint) then refile(value, found ~= '' and found) end
end
if not value then return 0 end

local time = redis.call('TIME')
local book = whole and head ~= '' and redis.call('GET', notes) or head
return {whole and value or string.sub(value, 1, 71), redis.call('PTTL', key), stampOf(value, head), book, tonumber(time[1]), tonumber(time[2])}

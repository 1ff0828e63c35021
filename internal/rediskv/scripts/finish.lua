-- The usual end of a run, which retains nothing and has only its hint in the index.
-- It comes before index.lua and holder.lua, which have all other cases, since setting up their functions takes a fifth of the time.
if KEYS[3] and not ARGV[4] then
	local value = redis.pcall('GET', KEYS[1])
	if value and #value == 62 and string.sub(value, 1, 17) == 'L' .. ARGV[1] and redis.call('ZREM', KEYS[3], KEYS[1]) == 1 then
		redis.call('DEL', KEYS[2])
		redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[2])
		return 0
	end
end

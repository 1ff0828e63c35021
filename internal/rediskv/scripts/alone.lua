-- What is done to a book or an index alone.
--
-- KEYS: that key.
-- ARGV: the action, and then what it says.
local key, action = KEYS[1], ARGV[1]

if action == 'reserve' then
	-- While a Cluster moves a slot, a script cannot begin unless all its keys exist on one node. An empty book counts as none.
	redis.call('SET', key, '', 'NX', 'PX', 60000)
elseif action == 'follow' then -- the owner; the book's new time to live, which deletes it if it is 0
	if redis.call('GETRANGE', key, 0, 16) == '\1' .. ARGV[2] then redis.call('PEXPIRE', key, ARGV[3]) end
elseif action == 'hint' then -- the main key of an entry that changes without its index; the next reader files it
	redis.call('ZREM', key, ARGV[2]) -- so that it goes through when Redis is out of memory
	redis.call('ZADD', key, 2, ARGV[2])
elseif action == 'now' then
	local time = redis.call('TIME')
	return time[1] * 1000 + math.floor(time[2] / 1000)
end
return 0

-- Replaces or deletes an entry, if it is as a snapshot found it: a takeover, an amendment, or Forget.
--
-- ARGV: the snapshot's stamp and time to live, which only a renewal makes longer;
--   the new value, or '' to delete it; its time to live; its book, or ''; an amendment's token, or ''.
-- Replies: 0, or -1 if the entry has changed.
local stamp, leftThen, newValue, ttl, newBook, token = unpack(ARGV)

local value, left = read('GET', key), redis.call('PTTL', key)
if not value then return -1 end
local head = headOf(value)
local repeated = token ~= '' and read('GETRANGE', notes, 18, 25) == token
if not repeated and (stampOf(value, head) ~= stamp or left > tonumber(leftThen)) then return -1 end

-- This write changes nothing. It gives WAIT something to count, and lets an amendment through when Redis is out of memory.
if token ~= '' and left > 0 then redis.call('PEXPIRE', key, left) end
if repeated then return 0 end

if newValue == '' then redis.call('DEL', key) else redis.call('SET', key, newValue, 'PX', ttl) end
if newBook ~= '' then redis.call('SET', notes, newBook, 'PX', ttl) end
refile(newValue ~= '' and newValue, placeOf(head))
if newBook == '' then redis.call('DEL', notes) end
return 0

-- Replaces details that still hold what the writer read. Returns the places, from 0, of those that do not.
-- KEYS: the sorted set, the detail hash
-- ARGV: deadline, expiry, then for each point: score, member, the detail as read ('' for none), the new detail
refuse_after(ARGV[1])
local changed = {}
for at = 3, #ARGV, 4 do
  local member = ARGV[at + 1]
  if (redis.call('HGET', KEYS[2], member) or '') == ARGV[at + 2] then
    redis.call('ZADD', KEYS[1], ARGV[at], member)
    redis.call('HSET', KEYS[2], member, ARGV[at + 3])
  else
    changed[#changed + 1] = (at - 3) / 4
  end
end
redis.call('EXPIREAT', KEYS[1], ARGV[2])
redis.call('EXPIREAT', KEYS[2], ARGV[2])
return changed

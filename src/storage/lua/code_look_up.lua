-- Looks up a code for signing in, unless its sender has sent too many wrong ones. Returns the milliseconds that the
-- sender must wait, which are 0 if the code was looked up, and what the code's key holds.
-- KEYS: the code, the count of the sender's wrong codes
-- ARGV: the most wrong codes in one period, the period in milliseconds
local wrong = tonumber(redis.call('GET', KEYS[2]) or 0)
if wrong >= tonumber(ARGV[1]) then
  return { math.max(redis.call('PTTL', KEYS[2]), 1), false }
end
local proof = redis.call('GET', KEYS[1])
if not proof then
  redis.call('SET', KEYS[2], 0, 'PX', ARGV[2], 'NX')
  redis.call('INCR', KEYS[2])
end
return { 0, proof }

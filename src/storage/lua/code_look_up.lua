-- Looks up a code for signing in, and counts it against its sender if it is unknown. Returns the milliseconds that the
-- sender must wait, which are 0 unless it has sent too many wrong codes, and what the code's key holds.
-- A right code always works, or a stranger behind the same proxy could keep everyone out.
-- KEYS: the code, the count of the sender's wrong codes
-- ARGV: the most wrong codes in one period, the period in milliseconds
local proof = redis.call('GET', KEYS[1])
if proof then
  return { 0, proof }
end
redis.call('SET', KEYS[2], 0, 'PX', ARGV[2], 'NX')
if redis.call('INCR', KEYS[2]) > tonumber(ARGV[1]) then
  return { math.max(redis.call('PTTL', KEYS[2]), 1), false }
end
return { 0, false }

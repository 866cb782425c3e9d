-- Takes, renews or releases a lease. Returns 1 if it took the lease, and otherwise 0.
-- KEYS: the lease, and for 'queue' the key that names who is next
-- ARGV: the holder's token, then 'take', 'queue', 'renew' or 'release', then how many milliseconds the lease lasts
local NEXT_MS = 100
local token, action, lease_ms = ARGV[1], ARGV[2], ARGV[3]

local function take()
  return redis.call('SET', KEYS[1], token, 'NX', 'PX', lease_ms) and 1 or 0
end

if action == 'take' then
  return take()
end
-- Like 'take', but a holder that asks again at once goes behind whoever has been waiting.
if action == 'queue' then
  if (redis.call('GET', KEYS[2]) or token) ~= token then
    return 0
  end
  local taken = take()
  if taken == 1 then
    redis.call('DEL', KEYS[2])
  else
    redis.call('SET', KEYS[2], token, 'PX', NEXT_MS)
  end
  return taken
end

local is_held = redis.call('GET', KEYS[1]) == token
if action == 'release' then
  if is_held then
    redis.call('DEL', KEYS[1])
  end
elseif is_held then
  redis.call('PEXPIRE', KEYS[1], lease_ms)
else
  return redis.error_reply('LEASE it has run out, and the work is left to its next holder')
end
return 0

-- Changes the pages of records and of newest samples, if the caller still has the lease.
-- KEYS: the lease, the version, the epoch, then the pages
-- ARGV: the lease's token, the keys' expiry, a new version, 1 if that must replace the present one, and any epoch.
--       Then, for each page, a count and that many fields with their values. An empty value removes its field.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return redis.error_reply('LEASE it has run out, so the keys are left as they were')
end
local expiry = ARGV[2]
if ARGV[4] == '1' or redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('SET', KEYS[2], ARGV[3])
end
keep_until(KEYS[2], expiry)
if ARGV[5] ~= '' then
  redis.call('SET', KEYS[3], ARGV[5], 'EXAT', expiry)
end

local at = 6
for index = 4, #KEYS do
  local page = KEYS[index]
  for _ = 1, tonumber(ARGV[at]) do
    local field, value = ARGV[at + 1], ARGV[at + 2]
    if value == '' then
      redis.call('HDEL', page, field)
    else
      redis.call('HSET', page, field, value)
    end
    at = at + 2
  end
  at = at + 1
  keep_until(page, expiry)
end

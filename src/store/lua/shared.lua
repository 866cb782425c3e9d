-- Put before every script.

local function refuse_after(deadline_ms)
  local now = redis.call('TIME')
  if now[1] * 1000 + now[2] / 1000 > tonumber(deadline_ms) then
    error(redis.error_reply('LATE the write reached Redis after its deadline'))
  end
end

-- GT alone does nothing to a key that has no expiry.
local function keep_until(key, expiry)
  if redis.call('EXPIREAT', key, expiry, 'NX') == 0 then
    redis.call('EXPIREAT', key, expiry, 'GT')
  end
end


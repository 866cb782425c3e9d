-- Adds the events that a day's stream lacks, and returns their number. Returns nil if the index is not whole yet.
-- ARGV: the day's expiry in Unix seconds, and then for each event the number of its fields' names and values, and those
local expiry = ARGV[1]
if expiry * 1000 <= now_ms() then
  return redis.error_reply('LATE by the clock of Redis, the events of this day have expired')
end
if not catch_up() then
  return nil
end

-- A semicolon sorts just after a colon, so the range has every member that starts with the position.
local function is_stored(position)
  for _, member in ipairs(redis.call('ZRANGE', index, '[' .. position .. ':', '(' .. position .. ';', 'BYLEX')) do
    if fields_of(member) then
      return true
    end
    redis.call('ZREM', index, member)
  end
  return false
end

local added = 0
local last = last_covered()
local at = 2
while at <= #ARGV do
  local fields = { unpack(ARGV, at + 1, at + ARGV[at]) }
  at = at + 1 + #fields
  local position = position_of(fields)
  if not is_stored(position) then
    last = redis.call('XADD', stream, '*', unpack(fields))
    redis.call('ZADD', index, 0, position .. ':' .. last)
    added = added + 1
  end
end
keep_until(stream, expiry)
-- This writes even if no event was new, so that a WAIT after it also covers the events that were there already.
cover_up_to(last)
return added

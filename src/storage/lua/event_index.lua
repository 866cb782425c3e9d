-- Keeps a day's index of events in step with its stream. The scripts that add and read events start with this file.
-- KEYS: the stream, its index
--
-- The stream is in the order of arrival, as consumer groups need. The index is a sorted set whose members are
-- "<position>:<entry id>", and a position is "<nanosecond of the day>:<hash of the entry>". So the index has the events
-- in the order of time, and finds one that is sent again. Its last member is "~<id of the last entry that it covers>".
local stream, index = KEYS[1], KEYS[2]
local DAY_MS = 86400000
local ENTRIES_PER_STEP = 100

-- nil for an entry without a time, which another program must have added.
local function position_of(fields)
  local values, parts = {}, {}
  for at, text in ipairs(fields) do
    parts[at] = #text .. ':' .. text
    if at % 2 == 0 then
      values[fields[at - 1]] = text
    end
  end
  local milliseconds = string.match(values.timestamp or '', '^%-?%d+$')
  local nanos = string.match(values.nanos or '0', '^%d+$')
  if not milliseconds or not nanos or #milliseconds > 15 or #nanos > 6 then
    return nil
  end
  local hash = string.sub(redis.sha1hex(table.concat(parts)), 1, 32)
  return string.format('%08d%06d:%s', milliseconds % DAY_MS, nanos, hash)
end

-- The fields of the entry that a member of the index names. nil if the entry has been removed from the stream.
local function fields_of(member)
  local id = string.match(member, '[^:]+$')
  local entry = redis.call('XRANGE', stream, id, id)[1]
  return entry and entry[2]
end

local function last_covered()
  local mark = redis.call('ZRANGE', index, '[~', '+', 'BYLEX')[1]
  return mark and string.sub(mark, 2)
end

-- Records how far the index goes, and makes it expire with the stream.
local function cover_up_to(id)
  redis.call('ZREMRANGEBYLEX', index, '[~', '+')
  redis.call('ZADD', index, 0, '~' .. id)
  local expiry = redis.call('PEXPIRETIME', stream)
  redis.call('PEXPIREAT', index, expiry > 0 and expiry or now_ms() + DAY_MS)
end

-- Either key may have been evicted. This does one step of the repair, and returns whether the index is then whole.
local function catch_up()
  if redis.call('EXISTS', stream) == 0 then
    redis.call('UNLINK', index)
    return true
  end
  local last = last_covered()
  local entries = redis.call('XRANGE', stream, last and '(' .. last or '-', '+', 'COUNT', ENTRIES_PER_STEP)
  if #entries > 0 then
    cover_up_to(entries[#entries][1])
  end
  for _, entry in ipairs(entries) do
    local position = position_of(entry[2])
    if position then
      redis.call('ZADD', index, 0, position .. ':' .. entry[1])
    end
  end
  return #entries < ENTRIES_PER_STEP
end


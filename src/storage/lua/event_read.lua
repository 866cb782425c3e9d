-- Returns a day's next events in the order of time, each as its member of the index and its fields. An entry that has
-- been removed from the stream has no fields. Returns nil if the index is not whole yet.
-- ARGV: the two ends of a range of the index, the most events, the bytes after which no further event is returned
if not catch_up() then
  return nil
end

local found = {}
local room = tonumber(ARGV[4])
for _, member in ipairs(redis.call('ZRANGE', index, ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, ARGV[3])) do
  local fields = fields_of(member) or {}
  found[#found + 1] = { member, fields }
  for _, text in ipairs(fields) do
    room = room - #text
  end
  if room <= 0 then
    break
  end
end
return found

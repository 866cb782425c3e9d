-- Returns the fields and values of the records that contain any of some texts, or of all if there are no texts.
-- KEYS: a page of records
-- ARGV: the texts
local function is_wanted(record)
  for _, text in ipairs(ARGV) do
    if string.find(record, text, 1, true) then
      return true
    end
  end
  return #ARGV == 0
end

local page = redis.call('HGETALL', KEYS[1])
local found = {}
for at = 1, #page, 2 do
  if is_wanted(page[at + 1]) then
    found[#found + 1] = { page[at], page[at + 1] }
  end
end
return found

-- Adds blocks to a journal, and returns its length.
-- KEYS: the journal
-- ARGV: deadline, expiry, the blocks
refuse_after(ARGV[1])
local length = redis.call('RPUSH', KEYS[1], unpack(ARGV, 3))
keep_until(KEYS[1], ARGV[2])
return length

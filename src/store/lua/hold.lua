-- Keeps keys for longer, each with those that are numbered after it.
-- KEYS: the keys
-- ARGV: for each key: its expiry, and what comes before the numbers ('' for none)
for n, key in ipairs(KEYS) do
  local expiry, stem, number = ARGV[2 * n - 1], ARGV[2 * n], 0
  redis.call('EXPIREAT', key, expiry, 'GT')
  while stem ~= '' and redis.call('EXISTS', stem .. number) == 1 do
    redis.call('EXPIREAT', stem .. number, expiry, 'GT')
    number = number + 1
  end
end
return 0

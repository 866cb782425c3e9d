-- Replaces piles.
-- KEYS: the lease, then the piles
-- ARGV: the token, then for each pile: its content, its expiry
hold_lease()
for n = 2, #KEYS do
  redis.call('SET', KEYS[n], ARGV[2 * n - 2], 'KEEPTTL')
  keep_until(KEYS[n], ARGV[2 * n - 1])
end
return 0

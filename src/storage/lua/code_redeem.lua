-- Exchanges a code for a session. Returns 1, or 0 if the code has been used or has expired meanwhile.
-- KEYS: the code, the session
-- ARGV: the code's proof, the session's proof, how many seconds the session may be idle
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
-- The key stays, without its proof, so that opening a link twice does not count as a guess.
redis.call('SET', KEYS[1], '', 'KEEPTTL')
redis.call('SET', KEYS[2], ARGV[2], 'EX', ARGV[3])
return 1

-- SET, for when Redis may be full.
return redis.call('SET', KEYS[1], ARGV[1])

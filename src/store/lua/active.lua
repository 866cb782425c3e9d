-- Marks series as active, or refuses them. A series is active if it is listed in this period or the last, and is never
-- in both, so the counts of the two add up. The idle ones go with their period's keys.
-- KEYS: what all the keys start with
-- ARGV: the period in milliseconds, the cap on all series, that on one metric's (0 for none), the number of parts,
--       then for each series its id, its part, its metric and that metric's part
-- Returns the period's number, the milliseconds left of it, and a letter for each series: known, new, or refused by
-- the cap on all or on its metric.
local length, most, most_of_metric, parts = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local period = math.floor(now / length)
local this, last = KEYS[1] .. period, KEYS[1] .. (period - 1)

local expiring = {}
local function write(command, key, ...)
  redis.call(command, key, ...)
  if not expiring[key] then
    expiring[key] = redis.call('PEXPIRE', key, (period + 2) * length - now)
  end
end

local all
local function count_all()
  if not all then
    all = 0
    for part = 0, parts - 1 do
      all = all + redis.call('SCARD', this .. ':s' .. part) + redis.call('SCARD', last .. ':s' .. part)
    end
  end
  return all
end

local function count_of(key, metric)
  return tonumber(redis.call('HGET', key, metric)) or 0
end

local verdicts = {}
for at = 5, #ARGV, 4 do
  local id, set, metric, counts = ARGV[at], ':s' .. ARGV[at + 1], ARGV[at + 2], ':m' .. ARGV[at + 3]
  local verdict, listed = 'k', redis.call('SISMEMBER', this .. set, id) == 1
  if listed then
    -- Another daemon has seen it in this period.
  elseif redis.call('SREM', last .. set, id) == 1 then
    if count_of(last .. counts, metric) > 0 then
      redis.call('HINCRBY', last .. counts, metric, -1)
    end
  elseif most_of_metric > 0 and count_of(this .. counts, metric) + count_of(last .. counts, metric) >= most_of_metric then
    verdict = 'm'
  elseif most > 0 and count_all() >= most then
    verdict = 'a'
  else
    verdict, all = 'n', all and all + 1
  end
  if not listed and (verdict == 'k' or verdict == 'n') then
    write('SADD', this .. set, id)
    write('HINCRBY', this .. counts, metric, 1)
  end
  verdicts[#verdicts + 1] = verdict
end
return { period, (period + 1) * length - now, table.concat(verdicts) }

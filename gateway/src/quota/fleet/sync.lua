-- Applies one numbered batch from a replica, exactly once. Returns the alerts that it set off, and
-- where each budget that it billed now stands.

local WEEK = 7 * 86400
local SILENCE, GRACE = 5 * SECOND, 6 * SECOND

local receipt_name = root .. 'receipt:' .. replica
local receipt = redis.call('GET', receipt_name)
if receipt then
  local number, alerts = cmsgpack.unpack(receipt)
  if number >= request.number then return { alerts, {} } end
end

-- Returns the tokens that the lease took from its key's rate, if it was held.
local function release(lease)
  local packed = redis.call('HGET', HOLDS, lease)
  if not packed then return nil end
  redis.call('HDEL', HOLDS, lease)
  redis.call('ZREM', LEASES, lease)
  if packed == '' then return nil end
  local owners, amount, tokens_taken = unpack(cmsgpack.unpack(packed))
  for_each_account(owners, function(account)
    account.calls = math.max(account.calls - 1, 0)
    for unit = 1, 2 do account.held[unit] = math.max(account.held[unit] - amount[unit], 0) end
  end)
  return tokens_taken, open(owners[KEY])
end

local function add_usage(name, field, counters)
  local stored, sums = redis.call('HGET', name, field), {}
  stored = stored and cjson.decode(stored) or {}
  for at = 1, 9 do
    sums[at] = string.format('%d', math.min((stored[at] or 0) + (counters[at] or 0), MAX_COUNT))
  end
  -- The two unconfirmed counters are left out while they are zero.
  local length = (sums[8] == '0' and sums[9] == '0') and 7 or 9
  return redis.call('HSET', name, field, '[' .. table.concat(sums, ',', 1, length) .. ']')
end

local alerts, billed, second = {}, {}, math.floor(now / SECOND)

for index, charge in ipairs(request.charges) do
  local key = open(charge.owners[KEY])
  refill(key, charge.rates)
  for _, ended in ipairs(charge.leases) do
    local taken = release(lease_name(ended[1])) or 0
    if charge.rates[1] > 0 then key.debts[1] = math.max(key.debts[1] + ended[2] - taken, 0) end
  end

  for place, cap in ipairs(charge.caps) do
    local scope, unit, per, _, level = unpack(cap)
    local before = open(charge.owners[scope]).spent[per][unit]
    local after = math.min(before + charge.used[unit], MAX_COUNT)
    billed[#billed + 1] = { index - 1, place - 1, after }
    if before < level and level <= after then alerts[#alerts + 1] = billed[#billed] end
  end
  for_each_account(charge.owners, function(account)
    for _, spent in ipairs(account.spent) do
      for unit = 1, 2 do spent[unit] = math.min(spent[unit] + charge.used[unit], MAX_COUNT) end
    end
  end)

  if add_usage(root .. 'usage:' .. charge.day, charge.line, charge.counters) == 1 then
    redis.call('SADD', root .. 'days', charge.day)
  end
  if charge.task ~= '' then
    local name = root .. 'task-usage:' .. charge.task
    add_usage(name, charge.line, charge.counters)
    redis.call('EXPIRE', name, WEEK)
    redis.call('ZADD', root .. 'tasks', second, charge.task)
  end
end

-- The replica gave up on these. One that has not run yet is marked, so that it takes nothing when it does.
for _, number in ipairs(request.voids) do
  local lease = lease_name(number)
  local taken, key = release(lease)
  if taken then
    key.debts = { math.max(key.debts[1] - taken, 0), math.max(key.debts[2] - 1, 0) }
  else
    redis.call('HSET', HOLDS, lease, '')
    redis.call('ZADD', LEASES, lease_end, lease)
  end
end

if request.renewals then
  for _, renewal in ipairs(request.renewals) do
    -- A lease that Redis lost, or let go while its replica was cut off, is held again.
    local lease = lease_name(renewal[1])
    if not hold(lease, renewal[2], renewal[3], 0) then redis.call('ZADD', LEASES, lease_end, lease) end
  end

  -- After an outage or a step of the clock, live leases look dead. Their replicas get time to renew them.
  local pulse = redis.call('GET', root .. 'pulse')
  local last, steady_from = cmsgpack.unpack(pulse or cmsgpack.pack(0, 0))
  if now < last or now - last > SILENCE then steady_from = now + GRACE end
  redis.call('SET', root .. 'pulse', cmsgpack.pack(now, steady_from))
  if now >= steady_from then
    for _, range in ipairs({ { '-inf', string.format('%d', now) }, { '(' .. lease_end, '+inf' } }) do
      for _, lease in ipairs(redis.call('ZRANGEBYSCORE', LEASES, range[1], range[2], 'LIMIT', 0, 5000)) do
        redis.call('ZREM', LEASES, lease)
        release(lease)
      end
    end
  end
  redis.call('ZREMRANGEBYSCORE', root .. 'tasks', '-inf', second - WEEK)
end

save_all()
redis.call('SET', receipt_name, cmsgpack.pack(request.number, alerts), 'EX', WEEK)
return { alerts, billed }

-- Applies one numbered batch from a replica, exactly once. Returns the alerts that it triggered, the spend of each
-- budget that it charged, and snapshots for the replica's copy. Returns nil if Redis has lost data.

if has_lost_data() then return false end

local SILENCE, GRACE = 5 * SECOND, 6 * SECOND
local RECEIPT_LIFETIME, REFUND_LIFETIME = 90 * DAY, 30 * DAY
local MAX_EXPIRED_LEASES, MAX_CHANGES_READ, SCAN_PAGE_SIZE = 2000, 200, 1000
local alerts, billed = {}, {}

-- `sign` is 1 for a charge, and -1 to take it back.
local function add_unconfirmed(owners, call, sign, periods)
  local tokens, cost = sign * call.amount[1], sign * call.amount[2]
  add_spend(owners, { tokens, cost }, periods)
  record_usage(call, { sign, 0, 0, 0, 0, 0, 0, tokens, cost })
end

-- The lease's replica is dead or cut off, and the provider may bill its call. The charge is kept so that it can be
-- taken back.
local function expire(lease)
  redis.call('ZREM', LEASES, lease)
  local _, owners, call = release(lease)
  if not call then return end
  add_unconfirmed(owners, call, 1)
  local periods = { {}, {}, {} }
  for_each_account(owners, function(account, scope) periods[scope] = account.periods end)
  redis.call('SET', root .. 'expired:' .. lease, cmsgpack.pack(owners, call, periods), 'EX', REFUND_LIFETIME)
end

local function refund_if_expired(lease)
  local packed = redis.call('GET', root .. 'expired:' .. lease)
  if not packed then return end
  redis.call('DEL', root .. 'expired:' .. lease)
  local owners, call, periods = cmsgpack.unpack(packed)
  add_unconfirmed(owners, call, -1, periods)
end

-- Until this mark expires, the lease cannot be granted or renewed.
local function mark_void(lease)
  redis.call('HSET', HOLDS, lease, '')
  redis.call('ZADD', LEASES, lease_end, lease)
end

local function apply_charge(index, charge)
  local key = open(charge.owners[KEY])
  if charge.rates[1] + charge.rates[2] > 0 then refill(key, charge.rates) end
  for _, ended in ipairs(charge.leases) do
    local lease = lease_name(ended[1])
    local taken = release(lease)
    if not taken then refund_if_expired(lease) end
    if type(ended[1]) == 'string' then mark_void(lease) end
    if charge.rates[1] > 0 then key.debts[1] = math.max(key.debts[1] + ended[2] - (taken or 0), 0) end
  end

  for place, cap in ipairs(charge.caps) do
    local scope, unit, per, _, threshold = unpack(cap)
    local before = open(charge.owners[scope]).spent[per][unit]
    local after = add(before, charge.used[unit])
    billed[#billed + 1] = { index - 1, place - 1, after }
    if before < threshold and threshold <= after then alerts[#alerts + 1] = billed[#billed] end
  end
  add_spend(charge.owners, charge.used)
  record_usage(charge, charge.counters)
end

-- The replica gave up on this lease. If its reservation has not run yet, it will take nothing when it does.
local function void(lease)
  local taken, owners = release(lease)
  if taken then
    local key = open(owners[KEY])
    key.debts = { math.max(key.debts[1] - taken, 0), math.max(key.debts[2] - 1, 0) }
  else
    refund_if_expired(lease)
    mark_void(lease)
  end
end

-- A lease that Redis lost, or expired while its replica was cut off, is held again.
local function renew(number, owners, amount, unconfirmed)
  local lease = lease_name(number)
  if hold(lease, owners, amount, 0, unconfirmed) then
    refund_if_expired(lease)
  else
    redis.call('ZADD', LEASES, lease_end, lease)
  end
end

local function expire_leases()
  -- After an outage or a step of the clock, live leases look dead. Their replicas get time to renew them.
  local last, steady_from = cmsgpack.unpack(redis.call('GET', root .. 'pulse') or cmsgpack.pack(0, 0))
  if now < last or now - last > SILENCE then steady_from = now + GRACE end
  redis.call('SET', root .. 'pulse', cmsgpack.pack(now, steady_from))
  if now < steady_from then return end
  for _, range in ipairs({ { '-inf', string.format('%d', now) }, { '(' .. lease_end, '+inf' } }) do
    local leases = redis.call('ZRANGEBYSCORE', LEASES, range[1], range[2], 'LIMIT', 0, MAX_EXPIRED_LEASES)
    for _, lease in ipairs(leases) do expire(lease) end
  end
end

-- An earlier release does not mark the accounts that it charges, so each new replica marks them all, a page at a time.
local function mark_all_accounts()
  local name = root .. 'scan:' .. replica
  local cursor = redis.call('GET', name)
  if cursor == '0' then return end
  local page = redis.call('SCAN', cursor or '0', 'MATCH', root .. '*', 'COUNT', SCAN_PAGE_SIZE)
  for _, found in ipairs(page[2]) do
    local account = found:sub(#root + 1)
    if account:find('^key:') or account:find('^team:') then mark_changed(account) end
  end
  redis.call('SET', name, page[1], 'EX', WEEK)
end

local receipt_name = root .. 'receipt:' .. replica
local last_number, last_alerts = cmsgpack.unpack(redis.call('GET', receipt_name) or cmsgpack.pack(0, {}))
if last_number >= request.number then
  alerts = last_alerts
else
  redis.call('SET', receipt_name, cmsgpack.pack(request.number, {}), 'EX', RECEIPT_LIFETIME)
  for index, charge in ipairs(request.charges) do apply_charge(index, charge) end
  for _, number in ipairs(request.voids) do void(lease_name(number)) end
  if request.renewals then
    for _, renewal in ipairs(request.renewals) do renew(unpack(renewal)) end
    expire_leases()
    redis.call('ZREMRANGEBYSCORE', root .. 'tasks', '-inf', second - WEEK)
  end
  if ARGV[7] then mark_all_accounts() end
  save_all()
  if #alerts > 0 then redis.call('SET', receipt_name, cmsgpack.pack(request.number, alerts), 'EX', RECEIPT_LIFETIME) end
end

-- Nothing is saved from here on. The replica copies what this batch touched and, if ARGV[7] is a cursor, the
-- accounts that changed after it.
local snapshots, cursor = {}, tonumber(ARGV[7])
for _, charge in ipairs(request.charges) do
  -- A batch that was applied before has touched nothing this time.
  for_each_account(charge.owners, function() end)
  changed_lines[usage_name(charge)] = charge
end
for name, call in pairs(changed_lines) do
  snapshots[#snapshots + 1] = { name, read_usage('usage:' .. call.day, call.line) }
end
if cursor then
  local after = '(' .. ARGV[7]
  local changed = redis.call('ZRANGEBYSCORE', root .. 'changed', after, '+inf', 'WITHSCORES', 'LIMIT', 0, MAX_CHANGES_READ)
  for at = 1, #changed, 2 do
    open(changed[at])
    cursor = tonumber(changed[at + 1])
  end
end
for name, account in pairs(opened) do snapshots[#snapshots + 1] = { name, snapshot(account) } end
return { alerts, billed, epoch, cursor or 0, snapshots }

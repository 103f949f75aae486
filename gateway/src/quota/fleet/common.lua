-- Every script begins with this file. KEYS[1] is the prefix of every name; its hash tag keeps them in one slot.
-- Amounts are {tokens, nano-dollars}. No count passes MAX_COUNT, so Lua's doubles hold each one exactly.
-- Records are MessagePack, because cjson writes only 14 digits.

local root, request, replica = KEYS[1], cjson.decode(ARGV[1]), ARGV[2]
local MAX_COUNT, MINUTE, SECOND = 2 ^ 53 - 1, 60e6, 1e6
local LEASE = 18 * SECOND
local DAY = 86400
local TASK_LIFETIME = 30 * DAY
local KEY, TEAM, TASK = 1, 2, 3
local HOLDS, LEASES, EPOCH = root .. 'holds', root .. 'leases', root .. 'epoch'

-- In microseconds. Only tests pass a time of their own.
local now = tonumber(ARGV[3])
if not now then
  local time = redis.call('TIME')
  now = time[1] * SECOND + time[2]
end
local lease_end = string.format('%d', now + LEASE)

-- A new epoch begins whenever a replica finds that Redis has lost data. For RESTORE_TIME after a replica has
-- written back what it knows, no call is admitted, so that the others can do the same.
local RESTORE_TIME = 2 * SECOND
local epoch, restored_at = cmsgpack.unpack(redis.call('GET', EPOCH) or cmsgpack.pack(0, 0))

-- ARGV[4] to ARGV[6] are the caller's checkpoint: an epoch, and a replica and a batch that Redis confirmed in it.
local known_epoch = tonumber(ARGV[4])

local function has_lost_data()
  if not known_epoch then return false end
  local receipt = redis.call('GET', root .. 'receipt:' .. ARGV[5])
  return epoch ~= known_epoch or (receipt and cmsgpack.unpack(receipt) or 0) < tonumber(ARGV[6])
end

-- Year * 12 + month. Years are counted from March, which puts the leap day last.
local function month_containing(day)
  local since_1600 = day + 135080
  local century = math.floor((4 * since_1600 + 3) / 146097)
  local in_century = since_1600 - math.floor(146097 * century / 4)
  local year = math.floor((4 * in_century + 3) / 1461)
  local in_year = in_century - math.floor(1461 * year / 4)
  return (1600 + 100 * century + year) * 12 + math.floor((5 * in_year + 2) / 153) + 3
end

-- A clock that steps back never reopens an earlier period.
local function roll(account)
  local hour = math.floor(now / (60 * MINUTE))
  if account.periods[1] >= hour then return end
  local day = math.floor(hour / 24)
  for per, current in ipairs({ hour, day, month_containing(day) }) do
    if account.periods[per] < current then
      account.periods[per], account.spent[per] = current, { 0, 0 }
    end
  end
end

local opened = {}

-- `spent` is by hour, day, month and in total. `debts` are the tokens and requests not yet refilled.
-- `limits` are a task's budgets, or -1.
local function open(name)
  if not opened[name] then
    local packed = redis.call('GET', root .. name)
    local f = packed and cmsgpack.unpack(packed)
      or { { 0, 0, 0 }, { { 0, 0 }, { 0, 0 }, { 0, 0 }, { 0, 0 } }, { 0, 0 }, 0, { 0, 0 }, now, { -1, -1 } }
    opened[name] = { periods = f[1], spent = f[2], held = f[3], calls = f[4], debts = f[5], as_of = f[6], limits = f[7] }
    roll(opened[name])
  end
  return opened[name]
end

local function is_task(name)
  return name:sub(1, 5) == 'task:'
end

local function save(name)
  local a = opened[name]
  local packed = cmsgpack.pack({ a.periods, a.spent, a.held, a.calls, a.debts, a.as_of, a.limits })
  if is_task(name) then
    redis.call('SET', root .. name, packed, 'EX', TASK_LIFETIME)
  else
    redis.call('SET', root .. name, packed)
  end
end

local function save_all()
  for name in pairs(opened) do save(name) end
end

-- `owners` are the names of a key, its team and its task. One that is absent is empty.
local function for_each_account(owners, work)
  for scope, name in ipairs(owners) do
    if name ~= '' then work(open(name), scope, name) end
  end
end

-- `rates` are tokens and requests a minute, or 0.
local function refill(key, rates)
  local elapsed = math.max(now - key.as_of, 0)
  for kind, rate in ipairs(rates) do
    key.debts[kind] = math.max(key.debts[kind] - elapsed * rate / MINUTE, 0)
  end
  key.as_of = now
end

-- A lease of another process is given by its full name.
local function lease_name(lease)
  return type(lease) == 'string' and lease or string.format('%s:%d', replica, lease)
end

-- Takes nothing if this lease was ever seen before: it is either held already, or void.
-- `unconfirmed` is what to charge if the lease expires.
local function hold(lease, owners, amount, tokens_taken, unconfirmed)
  if redis.call('HSETNX', HOLDS, lease, cmsgpack.pack({ owners, amount, tokens_taken, unconfirmed })) == 0 then return false end
  redis.call('ZADD', LEASES, lease_end, lease)
  for_each_account(owners, function(account)
    account.calls = account.calls + 1
    for unit = 1, 2 do account.held[unit] = math.min(account.held[unit] + amount[unit], MAX_COUNT) end
  end)
  return true
end


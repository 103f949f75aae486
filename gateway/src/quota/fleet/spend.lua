-- How spend and usage change, for `sync.lua` and `restore.lua`.

local WEEK, COUNTERS = 7 * DAY, 9
local BASELINES = root .. 'baselines'
local second = math.floor(now / SECOND)

-- Returns an account's three periods, its spend in each and in total, and its two limits, as one flat list.
local function snapshot(account)
  local values = { unpack(account.periods) }
  for per, spent in ipairs(account.spent) do values[2 * per + 2], values[2 * per + 3] = spent[1], spent[2] end
  values[12], values[13] = account.limits[1], account.limits[2]
  return values
end

-- A baseline is the part of an account or a usage line that dates from before the current epoch. A replica's copy
-- is compared with the baseline alone, so what was spent since is neither lost nor counted twice.
local has_baselines = epoch > 0 and redis.call('EXISTS', BASELINES) == 1

local function keep_baseline(name, values)
  if has_baselines then redis.call('HSETNX', BASELINES, name, cmsgpack.pack(values)) end
end

-- Replicas read this index to keep a copy of each key's and team's spend.
local function mark_changed(name)
  if not is_task(name) then redis.call('ZADD', root .. 'changed', redis.call('INCR', root .. 'changes'), name) end
end

local function add(count, more)
  return math.max(math.min(count + more, MAX_COUNT), 0)
end

-- With `periods`, which has a list for each scope, periods that began later are left alone.
local function add_spend(owners, amount, periods)
  for_each_account(owners, function(account, scope, name)
    keep_baseline(name, snapshot(account))
    for per, spent in ipairs(account.spent) do
      if not periods or periods[scope][per] == account.periods[per] then
        for unit = 1, 2 do spent[unit] = add(spent[unit], amount[unit]) end
      end
    end
    mark_changed(name)
  end)
end

local function read_usage(hash, line)
  local counters = cjson.decode(redis.call('HGET', root .. hash, line) or '[]')
  for at = #counters + 1, COUNTERS do counters[at] = 0 end
  return counters
end

-- Returns the counters as they were before.
local function add_usage(hash, line, counters)
  local stored, sums = read_usage(hash, line), {}
  for at = 1, COUNTERS do sums[at] = string.format('%d', add(stored[at], counters[at] or 0)) end
  -- The two unconfirmed counters are left out while they are zero.
  local length = (sums[8] == '0' and sums[9] == '0') and 7 or COUNTERS
  redis.call('HSET', root .. hash, line, '[' .. table.concat(sums, ',', 1, length) .. ']')
  return stored
end

local function usage_name(call)
  return 'usage:' .. call.day .. ' ' .. call.line
end

-- The usage lines that this script has changed, by name.
local changed_lines = {}

-- `call` has the `day`, the `line` and the `task` that its usage is reported under.
local function record_usage(call, counters)
  keep_baseline(usage_name(call), add_usage('usage:' .. call.day, call.line, counters))
  changed_lines[usage_name(call)] = call
  redis.call('SADD', root .. 'days', call.day)
  if call.task ~= '' then
    add_usage('task-usage:' .. call.task, call.line, counters)
    redis.call('EXPIRE', root .. 'task-usage:' .. call.task, WEEK)
    redis.call('ZADD', root .. 'tasks', second, call.task)
  end
end

-- If the lease was held, returns the tokens that it took from its key's rate, its owners and its `unconfirmed`.
local function release(lease)
  local packed = redis.call('HGET', HOLDS, lease)
  if not packed then return nil end
  redis.call('HDEL', HOLDS, lease)
  redis.call('ZREM', LEASES, lease)
  if packed == '' then return nil end
  local owners, amount, tokens_taken, unconfirmed = unpack(cmsgpack.unpack(packed))
  for_each_account(owners, function(account)
    account.calls = math.max(account.calls - 1, 0)
    for unit = 1, 2 do account.held[unit] = math.max(account.held[unit] - amount[unit], 0) end
  end)
  return tokens_taken, owners, unconfirmed
end


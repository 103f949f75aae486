-- Admits a call or consumes nothing. It decides as `allowance.rs` and `rate.rs` do.

-- Returns nil while Redis is being restored.
if has_lost_data() or (restored_at <= now and now < restored_at + RESTORE_TIME) then return false end

local GRANTED, NO_ROOM, LIMITED, VOID = 0, 1, 2, 3
local MAX_REFUSED_TASKS = 1000
local owners, base, step = request.owners, request.base, request.step
local min_output, max_output, min_contended_output = unpack(request.answers)
local max_unshared_output, spare_output, share_divisor = unpack(request.sharing)
local caps, lease = request.caps, request.lease and lease_name(request.lease)

local task, lowered, task_has_budget = owners[TASK] ~= '' and open(owners[TASK]), false, 0
if task then
  for unit, asked in ipairs(request.task_limits) do
    if asked >= 0 and (task.limits[unit] < 0 or asked < task.limits[unit]) then
      task.limits[unit], lowered = asked, true
    end
    if task.limits[unit] >= 0 then
      caps[#caps + 1], task_has_budget = { TASK, unit, 4, task.limits[unit] }, 1
    end
  end
end

-- No limit bounds how many calls are refused, so only so many a day may leave a new task behind.
local function may_keep_task()
  if redis.call('EXISTS', root .. owners[TASK]) == 1 then return true end
  local count = root .. 'refused-tasks:' .. owners[KEY]
  redis.call('SET', count, 0, 'EX', DAY, 'NX')
  return redis.call('INCR', count) <= MAX_REFUSED_TASKS
end

local function refuse(reply)
  -- A cluster may run this twice, and then what is in the way is the call's own lease.
  if lease and redis.call('HEXISTS', HOLDS, lease) == 1 then return { task_has_budget, VOID } end
  if lowered and may_keep_task() then save(owners[TASK]) end
  -- A task that is refused is not idle.
  if task then redis.call('EXPIRE', root .. owners[TASK], TASK_LIFETIME) end
  return { task_has_budget, unpack(reply) }
end

local function worst_case(unit, each)
  return math.min(base[unit] + step[unit] * each, MAX_COUNT)
end

local function with_possible(unit, each)
  return math.min(worst_case(unit, each) + request.possible[unit], MAX_COUNT)
end

local function output_for(unit, count)
  if step[unit] == 0 then return math.huge end
  local spare = count - base[unit]
  return (spare - math.fmod(spare, step[unit])) / step[unit]
end

local function fair_output(affordable, is_alone)
  if max_output <= max_unshared_output or (is_alone and affordable >= max_output + spare_output) then
    return math.min(max_output, affordable)
  end
  local floor = is_alone and max_unshared_output or 0
  return math.min(math.max(math.floor(affordable / share_divisor), floor), affordable, max_output)
end

local each, contended, max_held = max_output, nil, { request.max_unbudgeted_hold, request.max_unbudgeted_hold }
for _, cap in ipairs(caps) do
  local scope, unit, per, limit = unpack(cap)
  local account = open(owners[scope])
  local spent, held = account.spent[per][unit], account.held[unit]
  local left = math.max(limit - spent, 0)
  local no_room = { NO_ROOM, scope, unit, per, limit, spent, held }
  if request.unpriced[unit] or left < worst_case(unit, min_output) then return refuse(no_room) end
  local min_useful_output = math.max(math.min(output_for(unit, left), max_output, min_contended_output), min_output)
  local free = math.max(left - held, 0)
  local has_room = free >= with_possible(unit, min_useful_output)
  if not has_room and held > 0 then
    contended = contended or no_room
  else
    local affordable = output_for(unit, has_room and free - request.possible[unit] or free)
    each = math.min(each, math.max(fair_output(affordable, held == 0), min_useful_output))
  end
  max_held[unit] = MAX_COUNT
end
if contended then return refuse(contended) end

local key = open(owners[KEY])
if request.concurrent > 0 and key.calls >= request.concurrent then return refuse({ LIMITED, 1, SECOND }) end
refill(key, request.rates)
for kind, wanted in ipairs({ request.tokens, request.requests }) do
  local rate = request.rates[kind]
  if rate > 0 then
    local excess = key.debts[kind] + wanted - rate
    -- Refilling in many small steps leaves rounding dust.
    if excess > 1e-9 then return refuse({ LIMITED, kind + 1, math.min(math.ceil(excess * MINUTE / rate), MAX_COUNT) }) end
    key.debts[kind] = key.debts[kind] + wanted
  end
end

local amount = { math.min(with_possible(1, each), max_held[1]), math.min(with_possible(2, each), max_held[2]) }
-- A dry run has no lease, and saves nothing.
if lease then
  -- This is `Claim::unconfirmed_amount`.
  local unconfirmed, excess = request.unconfirmed, math.max(each - request.max_unconfirmed_output, 0)
  for unit = 1, 2 do unconfirmed.amount[unit] = math.max(amount[unit] - step[unit] * excess, 0) end
  if not hold(lease, owners, amount, request.tokens, unconfirmed) then return { task_has_budget, VOID } end
  save_all()
end
return { task_has_budget, GRANTED, #caps, each, amount[1], amount[2] }

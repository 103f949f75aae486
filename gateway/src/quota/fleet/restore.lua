-- Writes a replica's copy back to a Redis that has lost data. It is safe to repeat, and for many replicas to run.
-- A request with no `epoch` begins the restore. Returns the epoch and the merged snapshots, or nil if data was
-- lost again meanwhile.

local BASELINE_LIFETIME = 4 * DAY

if not request.epoch then
  -- If the epoch is later than the caller's, another replica has begun it for the same loss.
  if epoch <= (known_epoch or 0) then
    epoch = math.max(now, (known_epoch or 0) + 1)
    redis.call('UNLINK', BASELINES)
    redis.call('HSET', BASELINES, '', '')
    redis.call('EXPIRE', BASELINES, BASELINE_LIFETIME)
  end
  -- An older Redis holds leases of calls that have been charged since. The replica renews those that still run.
  for _, lease in ipairs(redis.call('HKEYS', HOLDS)) do
    if lease:sub(1, #replica + 1) == replica .. ':' then release(lease) end
  end
elseif request.epoch ~= epoch then
  return false
end

local function baseline(name, current)
  local packed = has_baselines and redis.call('HGET', BASELINES, name)
  return packed and cmsgpack.unpack(packed) or current
end

local function set_baseline(name, values)
  if has_baselines then redis.call('HSET', BASELINES, name, cmsgpack.pack(values)) end
end

local function restore_account(name, known)
  local account = open(name)
  local base = baseline(name, snapshot(account))
  for per = 1, 4 do
    local is_total = per == 4
    if not is_total and known[per] > account.periods[per] then
      account.periods[per], account.spent[per] = known[per], { 0, 0 }
    end
    local function spent_in(values, at)
      return (is_total or values[per] == account.periods[per]) and values[at] or 0
    end
    for unit = 1, 2 do
      local at = 2 * per + 1 + unit
      local missing = math.max(spent_in(known, at) - spent_in(base, at), 0)
      account.spent[per][unit] = add(account.spent[per][unit], missing)
      base[at] = spent_in(base, at) + missing
    end
    if not is_total then base[per] = account.periods[per] end
  end
  for unit, limit in ipairs({ known[12], known[13] }) do
    if limit >= 0 and (account.limits[unit] < 0 or limit < account.limits[unit]) then account.limits[unit] = limit end
  end
  set_baseline(name, base)
  mark_changed(name)
  return snapshot(account)
end

local function restore_usage(name, day, line, known)
  local base, missing = baseline(name, read_usage('usage:' .. day, line)), {}
  for at = 1, COUNTERS do
    missing[at] = math.max(known[at] - base[at], 0)
    base[at] = base[at] + missing[at]
  end
  add_usage('usage:' .. day, line, missing)
  redis.call('SADD', root .. 'days', day)
  set_baseline(name, base)
  return read_usage('usage:' .. day, line)
end

local merged = {}
for at, entry in ipairs(request.snapshots) do
  local name, known = unpack(entry)
  local day, line = name:match('^usage:(%S+) (.*)$')
  merged[at] = { name, day and restore_usage(name, day, line, known) or restore_account(name, known) }
end
save_all()
redis.call('SET', EPOCH, cmsgpack.pack(epoch, now))
return { epoch, merged }

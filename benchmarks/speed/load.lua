-- For wrk: send one mix of requests, and end with one line of JSON.
-- The arguments are the mix, and a text that no earlier run was given.
local mixes, lookups, sent, unique = {}, {}, 0, nil

local function lines_of(file)
  local lines = {}
  for line in io.lines(file) do
    lines[#lines + 1] = line
  end
  return lines
end

local function by_turns(list, turn)
  return list[turn % #list + 1]
end

local function post(path, body)
  local headers = {["Content-Type"] = "application/json"}
  for name, value in pairs(wrk.headers) do
    headers[name] = value
  end
  return wrk.format("POST", path, headers, body)
end

function mixes.lookups()
  return function() return by_turns(lookups, sent) end
end

function mixes.gated()
  local receipts = lines_of("receipts")
  return function()
    local run = math.floor(sent / 2)
    if sent % 2 == 0 then
      return by_turns(lookups, run)
    end
    return post("/v1/receipts/batch", by_turns(receipts, run):format(unique .. run))
  end
end

-- Approvals and publishes take turns. The log is a chain, so while an approval is unanswered, a
-- publish takes the next one's place.
function mixes.writes()
  local approvals, approved, is_waiting = lines_of("approvals"), 0, false
  local publish = '{"name": "other-%d", "files": [{"path": "a.sh", "text": "echo %s%d"}]}'
  response = function(status, _, body)
    if status == 201 and body:find('"head"') then
      is_waiting = false
    end
  end
  return function()
    if sent % 100 ~= 0 then
      return by_turns(lookups, sent)
    elseif is_waiting or sent % 200 == 0 then
      return post("/v1/versions", publish:format(sent % 5000, unique, sent))
    end
    approved, is_waiting = approved + 1, true
    return post("/v1/log", approvals[approved])
  end
end

function init(args)
  for number, path in ipairs(lines_of("paths")) do
    lookups[number] = wrk.format("GET", path)
  end
  local next_request = mixes[args[1]]()
  unique = args[2]
  request = function()
    sent = sent + 1
    return next_request()
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "seconds": %f, "p99": %f, "failures": %d}\n',
    summary.requests,
    summary.duration / 1e6,
    latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end

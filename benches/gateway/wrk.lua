-- Posts one JSON-RPC call over and over, checks every reply, and prints the totals as JSON.
-- Arguments: a file, and a seed. The file's first line is the call, with @ID@ where an id goes.
-- Its other lines are ids to use in turn; with none, every request has a new UUID.

local thread
local head, tail, prepared, turn = nil, nil, {}, 0
local random = math.random
served, shed, wrong, example = 0, 0, 0, ""

function setup(only)
  thread = only
end

function init(args)
  local lines = io.lines(args[1])
  local call = lines()
  local function with(id) return wrk.format("POST", nil, nil, (call:gsub("@ID@", id))) end
  for id in lines do prepared[#prepared + 1] = with(id) end
  local blank = string.rep("#", 36)
  head, tail = with(blank):match("^(.-)" .. blank .. "(.*)$")
  math.randomseed(tonumber(args[2]))
end

function request()
  if #prepared > 0 then
    turn = turn % #prepared + 1
    return prepared[turn]
  end
  local uuid = string.format("%08x-%04x-4%03x-8%03x-%06x%06x", random(0x7fffffff), random(0xffff),
    random(0xfff), random(0xfff), random(0xffffff), random(0xffffff))
  return head .. uuid .. tail
end

-- With a rate, each free connection takes the next turn in one schedule, so slow replies do not
-- slow the load. wrk looks for `delay` before `init`, and slows down if it exists at all.
local rate = tonumber(os.getenv("RATE") or "")
if rate then
  local ffi = require("ffi")
  ffi.cdef("int clock_gettime(int clock, long time[2]);")
  local MONOTONIC, time, due = 1, ffi.new("long[2]"), 0
  function delay()
    ffi.C.clock_gettime(MONOTONIC, time)
    local now = tonumber(time[0]) * 1e3 + tonumber(time[1]) / 1e6
    due = math.max(due + 1e3 / rate, now)
    return due - now
  end
end

function response(status, _, body)
  if status == 200 and body:find("TASK_STATE_COMPLETED", 1, true) then
    served = served + 1
  elseif status == 503 or status == 429 then
    shed = shed + 1
  else
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 600)
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.stderr:write(thread:get("example"))
  print(string.format('{"served":%d,"shed":%d,"wrong":%d,"seconds":%f,"p50":%f,"p99":%f}',
    thread:get("served"), thread:get("shed"),
    thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6))
end

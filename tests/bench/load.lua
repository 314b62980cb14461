-- wrk's script. It stops sending at the deadline and waits for the calls in flight: wrk alone would drop
-- them, which understates a slow gateway. It also checks every reply, since wrk counts a 3xx as a success.
local ffi = require("ffi")
ffi.cdef([[
  struct timespec { long seconds, nanoseconds; };
  int clock_gettime(int clock, struct timespec *time);
  int getpid(void);
  int kill(int pid, int signal);
]])
local CLOCK_MONOTONIC, SIGINT, NEVER_MS = 1, 2, 86400000
local END_BYTES = 1000

local time = ffi.new("struct timespec")
local function now()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

local plan, sent_at
local allowed, built, parked, latencies = 0, 0, 0, {}
-- Globals, so that done() can read them from the thread.
started, ended, completed, bad, first_bad, p50, drained = 0, 0, 0, 0, "", 0, false

function init(args)
  plan = dofile(args[1])
end

local function finish()
  ended, drained = now(), true
  table.sort(latencies)
  p50 = latencies[math.ceil(#latencies / 2)] or 0
  wrk.thread:stop()
  ffi.C.kill(ffi.C.getpid(), SIGINT) -- wakes wrk's main thread, which sleeps for the whole --duration
end

function delay()
  if allowed == 0 then started = now() end
  if allowed < plan.max_calls and now() < started + plan.seconds then
    allowed = allowed + 1
    return 0
  end
  parked = parked + 1
  if parked == plan.connections then finish() end
  return NEVER_MS
end

function request()
  built = built + 1
  local text = table.concat(plan.requests[built % #plan.requests + 1], string.format(plan.nonce_format, built))
  sent_at = now()
  return text
end

-- Searching all of a large reply would slow the load down, and an error shows at one end or the other.
local function is_error(body)
  local ends = #body > 2 * END_BYTES and body:sub(1, END_BYTES) .. body:sub(-END_BYTES) or body
  for _, mark in ipairs({ '"isError":true', '"isError": true', '"error":' }) do
    if ends:find(mark, 1, true) then return true end
  end
end

function response(status, _, body)
  -- wrk's own percentiles include samples that it makes up, to correct for stalls.
  if plan.connections == 1 then latencies[#latencies + 1] = now() - sent_at end
  body = body or ""
  local last_word = body:find(plan.last_word, -END_BYTES, true) or body:find(plan.last_word, 1, true)
  local is_whole = last_word and body:find(plan.terminator, last_word, true)
  if status >= 200 and status < 300 and is_whole and not is_error(body) then
    completed = completed + 1
  else
    bad = bad + 1
    if bad == 1 then first_bad = "HTTP " .. status .. " " .. body:sub(-200):gsub("%c", " ") end
  end
end

local worker
function setup(thread)
  worker = thread
end

function done(summary)
  local errors = summary.errors
  print("result socket_errors " .. errors.connect + errors.read + errors.write + errors.timeout)
  for name in ("started ended completed bad first_bad p50 drained"):gmatch("%S+") do
    print("result " .. name .. " " .. tostring(worker:get(name)))
  end
end

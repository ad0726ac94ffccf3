-- A sensor: the node's temperature in °C.
-- Another program may write it to sensors/heat in the agent's XJOB_HOME; else the kernel is asked.
interval = "1s"

function sense(node)
  local fed = tonumber(read("heat"))
  local millidegrees = tonumber(read("/sys/class/thermal/thermal_zone0/temp"))
  return fed or millidegrees and millidegrees / 1000
end

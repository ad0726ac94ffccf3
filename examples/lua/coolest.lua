-- A placement policy: prefer cool nodes, and start nothing on a hot one.
function rank(node, job)
  -- A node that has just joined has no value yet.
  local heat = node.mean_heat or 60
  return heat < 90 and -heat
end

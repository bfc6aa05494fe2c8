-- Argo CD's health check for a SummaryRule. Argo CD does not load the string library by default.
local OPERATOR_NAME = "summaryrule-operator"
local ADX_MON_CONDITION = "summaryrule.adx-mon.azure.com"

local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

local function get_owner()
  local owner = (obj.metadata.annotations or {})["adx-mon.azure.com/owner"]
  if owner and owner ~= "" then
    return owner
  end
  -- This operator also writes adx-mon's cursor, with the reason CompleteThrough.
  local cursor = conditions[ADX_MON_CONDITION .. "/LastSuccessfulExecution"]
  if status.ledger or (cursor and cursor.reason == "CompleteThrough") then
    return OPERATOR_NAME
  end
  if cursor or conditions[ADX_MON_CONDITION] or conditions[ADX_MON_CONDITION .. "/OperationId"] then
    return "adx-mon"
  end
  return OPERATOR_NAME
end

local owner = get_owner()
local ready = conditions.Ready
if owner ~= OPERATOR_NAME then
  return {status = "Healthy", message = "Run by " .. owner .. ", so its health is not checked"}
elseif status.observedGeneration == nil then
  -- This operator's CRD gives a new rule -1. A CRD that lacks the field prunes it, and the conditions are then stale.
  return {status = "Degraded", message = "status.observedGeneration is missing. Check that the installed CRD is summaryrule-operator's"}
elseif ready == nil or status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Waiting for the operator"}
elseif conditions.Stalled then
  return {status = "Degraded", message = ready.message}
elseif obj.spec.backfill and conditions.Backfill and conditions.Backfill.status == "False" then
  return {status = "Degraded", message = conditions.Backfill.message}
elseif conditions.History and conditions.History.status == "False" then
  return {status = "Degraded", message = conditions.History.message}
elseif ready.reason == "WindowsFailing" or ready.reason == "KustoRefused" or ready.reason == "LedgerFull" or ready.reason == "SourceExpired" then
  return {status = "Degraded", message = ready.message}
elseif ready.status ~= "True" then
  return {status = "Progressing", message = ready.message}
elseif ready.reason == "Suspended" then
  return {status = "Suspended", message = ready.message}
end
return {status = "Healthy", message = ready.message}

version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # Services are named for what they are: BuildTracker, not BuildTrackerService.
    - SERVICE_SUFFIX
    # Enums are nested, so that JSON shows "SUCCEEDED" and not "PHASE_SUCCEEDED".
    - ENUM_VALUE_PREFIX
    # Get, Create and Update return the resource itself (AIP-131, 133, 134).
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
breaking:
  use:
    - FILE

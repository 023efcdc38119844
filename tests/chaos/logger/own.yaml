own:
  _target_: own_store.OwnStore

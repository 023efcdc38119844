# The keys that every backend has. A backend's file lists this one in its defaults.
root_dir: null
train_interval: ${logging.train_interval}
update_interval: ${logging.update_interval}
test_interval: ${logging.test_interval}
info_interval: ${logging.info_interval}
interval: ${logging.interval}
exclude_arrays: ${logging.exclude_arrays}
flush_secs: ${logging.flush_secs}
reduce: ${logging.reduce}
on_error: ${logging.on_error}
background: false
system: false
include: []
exclude: []

rule_files: [../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a guest that stays lost or keeps failing is not watched, and one that reboots or goes is
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x90
      - series: underwatch_guest_state{guest="lost", state="lost"}
        values: 0x9 1x30
      - series: underwatch_guest_state{guest="failing", state="lost"}
        values: 0x9 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0
      - series: underwatch_guest_state{guest="rebooted", state="lost"}
        values: 0x9 1 1 0x30
      - series: underwatch_guest_state{guest="starting", state="lost"}
        values: _x10 1 0x30
      - series: underwatch_guest_state{guest="destroyed", state="lost"}
        values: _x10 1 stale
      - series: underwatch_guest_state{guest="windows", state="skipped"}
        values: _x10 1x30
    promql_expr_test:
      - expr: &firing count without (alertstate, severity, instance, job, state) (ALERTS{alertstate="firing"})
        eval_time: 13m
      - expr: *firing
        eval_time: 14m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchGuestNotWatched", guest="lost"}'}
          - {value: 1, labels: '{alertname="UnderwatchGuestNotWatched", guest="failing"}'}
          - {value: 1, labels: '{alertname="UnderwatchGuestSkipped", guest="windows"}'}
  - name: a guest that stays without its memory is told of, and one that reboots or never had it is not
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x90
      - series: underwatch_guest_state{guest="upgraded", state="watched"}
        values: 1x9 0x30
      - series: underwatch_guest_state{guest="upgraded", state="disk-only"}
        values: 0x9 1x30
      - series: underwatch_guest_state{guest="rebooted", state="watched"}
        values: 1x9 0 0 1x30
      - series: underwatch_guest_state{guest="rebooted", state="disk-only"}
        values: 0x9 1 1 0x30
      - series: underwatch_guest_state{guest="windows", state="watched"}
        values: 0x40
      - series: underwatch_guest_state{guest="windows", state="disk-only"}
        values: 1x40
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchGuestFellBackToDisks", guest="upgraded"}'}
  - name: an alarm fires from its first scrape, for an hour, through a restart
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x90
      - series: underwatch_last_alarm_timestamp_seconds{guest="web"}
        values: _x5 290 290 0x80
      - series: underwatch_last_loss_timestamp_seconds{guest="web"}
        values: _x6 350 0x80
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchAlarm", guest="web"}'}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchAlarm", guest="web"}'}
          - {value: 1, labels: '{alertname="UnderwatchOriginalsLost", guest="web"}'}
      - expr: *firing
        eval_time: 70m
  - name: a host that does not answer
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1 0 1 1 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchDown"}'}
  - name: no host at all
    interval: 1m
    input_series:
      - series: up{job="node"}
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchNotScraped"}'}
  - name: calls that are dropped or cannot be followed
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x90
      - series: underwatch_calls_seen_total{guest="busy"}
        values: 0+60000x40
      - series: underwatch_calls_dropped_total{guest="busy"}
        values: 0+60x40
      - series: underwatch_calls_seen_total{guest="blind"}
        values: 0+600x40
      - series: underwatch_calls_dropped_total{guest="blind"}
        values: 0+60000x40
      - series: underwatch_calls_seen_total{guest="idle"}
        values: 0x40
      - series: underwatch_calls_dropped_total{guest="idle"}
        values: 0x40
      - series: underwatch_blind_spots_total{guest="busy"}
        values: 0x20 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchCallsDropped", guest="blind"}'}
          - {value: 1, labels: '{alertname="UnderwatchBlindSpot", guest="busy"}'}
  - name: an output that fails, overflows and loses its disk
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x90
      - series: underwatch_output_up{output="webhook"}
        values: 1 0 1 0x20
      - series: underwatch_output_dropped_events_total{output="webhook"}
        values: 0x10 5x10
      - series: underwatch_spool_durable
        values: 1x10 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchOutputFailing", output="webhook"}'}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchOutputFailing", output="webhook"}'}
          - {value: 1, labels: '{alertname="UnderwatchEventsDropped", output="webhook"}'}
          - {value: 1, labels: '{alertname="UnderwatchSpoolInMemory"}'}
  - name: a guest that waits for a person
    interval: 1m
    input_series:
      - series: underwatch_undecided_incidents{guest="web"}
        values: 0 1 0
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchGuestPaused", guest="web"}'}
      - expr: *firing
        eval_time: 2m
  - name: restore points that stay lifted, and a reload that failed
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x130
      - series: underwatch_restore_points_lifted{guest="web"}
        values: 1x130
      - series: underwatch_last_reload_ok
        values: 1x100 0x30
    promql_expr_test:
      - expr: *firing
        eval_time: 90m
      - expr: *firing
        eval_time: 125m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchNoRestorePoints", guest="web"}'}
          - {value: 1, labels: '{alertname="UnderwatchReloadFailed"}'}
  - name: a disk whose points keep failing is degraded, and one that fails once or is detached is not
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x40
      - series: underwatch_disk_degraded{guest="web", disk="full"}
        values: 0x9 1x15 0x15
      - series: underwatch_disk_degraded{guest="web", disk="failing"}
        values: 0x9 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0x15
      - series: underwatch_disk_degraded{guest="web", disk="once"}
        values: 0x9 1 0x30
      - series: underwatch_disk_degraded{guest="web", disk="detached"}
        values: _x10 1 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchDiskDegraded", guest="web", disk="full"}'}
          - {value: 1, labels: '{alertname="UnderwatchDiskDegraded", guest="web", disk="failing"}'}
      - expr: *firing
        eval_time: 32m
  - name: a disk that stays without a whole copy, beside one that is copied and then idle
    interval: 1m
    input_series:
      - series: up{job="underwatch"}
        values: 1x400
      - series: underwatch_disk_durable{guest="web", disk="stuck"}
        values: 0x400
      - series: underwatch_disk_durable{guest="web", disk="large"}
        values: 0x300 1x100
      - series: underwatch_disk_newest_point_timestamp_seconds{guest="web", disk="large"}
        values: 1x400
    promql_expr_test:
      - expr: *firing
        eval_time: 299m
      - expr: *firing
        eval_time: 370m
        exp_samples:
          - {value: 1, labels: '{alertname="UnderwatchDiskNotDurable", guest="web", disk="stuck"}'}

# Prometheus alert rules. They expect the scrape job to be named underwatch.
groups:
  - name: underwatch
    rules:
      # A counter's increase would miss an alarm from before the first scrape.
      - alert: UnderwatchAlarm
        expr: time() - max_over_time(underwatch_last_alarm_timestamp_seconds[1h]) < 3600
        labels: {severity: critical}
        annotations:
          summary: Ransomware alarm in {{ $labels.guest }} on {{ $labels.instance }}
          description: Run `underwatch status` on the host.

      - alert: UnderwatchGuestPaused
        expr: underwatch_undecided_incidents > 0
        labels: {severity: critical}
        annotations:
          summary: An alarm has paused {{ $labels.guest }} on {{ $labels.instance }}
          description: It stays paused until `underwatch kill`, `resume` or `allow`.

      - alert: UnderwatchOriginalsLost
        expr: time() - max_over_time(underwatch_last_loss_timestamp_seconds[1h]) < 3600
        labels: {severity: critical}
        annotations:
          summary: Some damaged files of {{ $labels.guest }} cannot be recovered
          description: "`underwatch recover --list` names them."

      # The average lets a reboot pass, and catches a watch that keeps failing and coming back.
      - alert: UnderwatchGuestNotWatched
        expr: avg_over_time(underwatch_guest_state{state="lost"}[5m]) > 0.5 and underwatch_guest_state
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The guest {{ $labels.guest }} on {{ $labels.instance }} is not being watched
          description: "`underwatch status` says why."

      # A guest that was never watched, such as Windows, is as well protected as it can be.
      - alert: UnderwatchGuestFellBackToDisks
        expr: >-
          underwatch_guest_state{state="disk-only"} == 1 and ignoring (state)
          max_over_time(underwatch_guest_state{state="watched"}[7d]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The guest {{ $labels.guest }} on {{ $labels.instance }} is now protected by its disks alone
          description: "`underwatch status` says why."

      - alert: UnderwatchGuestSkipped
        expr: underwatch_guest_state{state="skipped"} == 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: The guest {{ $labels.guest }} on {{ $labels.instance }} cannot be watched
          description: "`underwatch status` says why."

      # The average lets one failed point pass, and catches points that fail most of the time.
      - alert: UnderwatchDiskDegraded
        expr: avg_over_time(underwatch_disk_degraded[5m]) > 0.5 and underwatch_disk_degraded
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The disk {{ $labels.disk }} of {{ $labels.guest }} on {{ $labels.instance }} is not fully protected
          description: "`underwatch status` says why."

      # The wait lets the first copy of a disk end. There is no rule on the age of the newest
      # point, since an idle guest takes none.
      - alert: UnderwatchDiskNotDurable
        expr: underwatch_disk_durable == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The vault has no whole copy of the disk {{ $labels.disk }} of {{ $labels.guest }} on {{ $labels.instance }}
          description: Its restore points would be lost with the disk. `underwatch status` shows the copy's progress, or the problem.

      - alert: UnderwatchNoRestorePoints
        expr: underwatch_restore_points_lifted == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The guest {{ $labels.guest }} on {{ $labels.instance }} gets no new restore points
          description: "`underwatch lift` has suspended them, as QEMU's `loadvm` needs, and has not ended. The older points are kept."

      - alert: UnderwatchReloadFailed
        expr: underwatch_last_reload_ok == 0
        labels: {severity: warning}
        annotations:
          summary: underwatch on {{ $labels.instance }} still runs with its old settings
          description: The service's log has the cause.

      - alert: UnderwatchDown
        expr: up{job="underwatch"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: underwatch on {{ $labels.instance }} does not answer
          description: Its guests may not be watched. See `systemctl status underwatch`.

      - alert: UnderwatchNotScraped
        expr: absent(up{job="underwatch"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job underwatch
          description: Without one, no other rule can tell that a host is down.

      # There is no rule on missed calls, since polling sleeps through most of them on purpose.
      - alert: UnderwatchCallsDropped
        expr: rate(underwatch_calls_dropped_total[10m]) > 0.1 * rate(underwatch_calls_seen_total[10m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The detector cannot keep up with {{ $labels.guest }} on {{ $labels.instance }}
          description: An attack would be caught late. The host may be short of CPU.

      - alert: UnderwatchBlindSpot
        expr: increase(underwatch_blind_spots_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: A process in {{ $labels.guest }} does file I/O that cannot be followed
          description: The `blind_spot` event names it.

      - alert: UnderwatchOutputFailing
        expr: underwatch_output_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.output }} output of {{ $labels.instance }} fails
          description: Its events wait in the spool. The service's log has the cause.

      - alert: UnderwatchEventsDropped
        expr: increase(underwatch_output_dropped_events_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.output }} output of {{ $labels.instance }} is losing events
          description: Its spool is full. Mend the receiver, or raise outputs.spool_megabytes.

      - alert: UnderwatchSpoolInMemory
        expr: underwatch_spool_durable == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The spool of {{ $labels.instance }} cannot be written
          description: Events wait in memory, and a restart would lose them.

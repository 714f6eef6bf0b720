; The thread pool. A team is a caller and its workers; pool.py allocates it, zeroed and aligned to a cache line.
;
; Each member owns an equal share of a loop's tasks, so that it meets the same data layer after layer, and takes
; from the others' shares once its own is done. The caller waits only for workers that have joined the loop, never
; for one that is asleep or has lost its core.
;
; Nothing here leans on x86's strong ordering. Opening the door releases the loop's description and the caller's data,
; and a worker acquires them as it enters. Leaving releases the worker's results, and the caller acquires them when it
; sees the door at 0; every write to the door is a read-modify-write, so none breaks that chain. A worker counts itself
; a sleeper and then reads the epoch, and the caller does the reverse, all seq_cst, so one of them sees the other.
;
; `system.primitives` supplies the threads, their sleep and the clock.

%Share = type { i64, i64, i64, [13 x i64] }  ; next task, end, the member's thread
%Team = type {
  i64,            ;  0 members
  i64,            ;  1 epoch: counts the loops
  i64,            ;  2 sleepers
  ptr,            ;  3 task
  ptr,            ;  4 words
  ptr,            ;  5 context
  i64,            ;  6 status
  [9 x i64],      ;  7 the first is set when the workers are to end
  i64,            ;  8 door: 1 while the loop may be joined, plus 2 for each worker inside
  i64,            ;  9 the last member number given out
  [14 x i64],
  [16 x i64],     ; 11 mutex
  [16 x i64],     ; 12 condition variable
  [0 x %Share]    ; 13
}

; One iteration of a waiting loop. Yielding now and then lets the awaited thread run when cores are scarce.
define internal void @relax(i64 %iteration) {
  $PAUSE
  %phase = and i64 %iteration, 63
  %due = icmp eq i64 %phase, 63
  br i1 %due, label %yield, label %done
yield:
  call void @yield_core()
  br label %done
done:
  ret void
}

; Run tasks until none is left to claim.
define internal void @drain(ptr %team, i64 %me) {
start:
  %members = load i64, ptr %team
  %task.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %task = load ptr, ptr %task.at
  %words.at = getelementptr %Team, ptr %team, i64 0, i32 4
  %words = load ptr, ptr %words.at
  %context.at = getelementptr %Team, ptr %team, i64 0, i32 5
  %context = load ptr, ptr %context.at
  %base.at = getelementptr i64, ptr %context, i64 $THREAD_MEMORY
  %base = load ptr, ptr %base.at
  %bytes.at = getelementptr i64, ptr %context, i64 $THREAD_BYTES
  %bytes = load i64, ptr %bytes.at
  %skip = mul i64 %me, %bytes
  %memory = getelementptr i8, ptr %base, i64 %skip
  br label %visit
visit:
  %visited = phi i64 [0, %start], [%visited.next, %exhausted]
  %position = add i64 %me, %visited
  %owner = urem i64 %position, %members
  %next.at = getelementptr %Team, ptr %team, i64 0, i32 13, i64 %owner, i32 0
  %end.at = getelementptr %Team, ptr %team, i64 0, i32 13, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  br label %claim
claim:
  %index = atomicrmw add ptr %next.at, i64 1 monotonic
  %claimed = icmp slt i64 %index, %end
  br i1 %claimed, label %run, label %exhausted
run:
  %status = call i32 %task(ptr %context, ptr %words, i64 %index, ptr %memory)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %claim, label %fault
fault:
  %status.at = getelementptr %Team, ptr %team, i64 0, i32 6
  store atomic i32 %status, ptr %status.at monotonic, align 8
  br label %claim
exhausted:
  %visited.next = add i64 %visited, 1
  %more = icmp slt i64 %visited.next, %members
  br i1 %more, label %visit, label %done
done:
  ret void
}

define internal ptr @work(ptr %team) {
start:
  %epoch.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %sleepers.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %ending.at = getelementptr %Team, ptr %team, i64 0, i32 7
  %door.at = getelementptr %Team, ptr %team, i64 0, i32 8
  %numbers.at = getelementptr %Team, ptr %team, i64 0, i32 9
  %mutex = getelementptr %Team, ptr %team, i64 0, i32 11
  %wake = getelementptr %Team, ptr %team, i64 0, i32 12
  %last = atomicrmw add ptr %numbers.at, i64 1 monotonic
  %me = add i64 %last, 1
  br label %idle
idle:
  %seen = phi i64 [0, %start], [%epoch, %leave], [%seen, %awake]
  %since = call i64 @clock_ns()
  br label %poll
poll:
  %iteration = phi i64 [0, %idle], [%iteration.next, %spin], [%iteration.next, %check]
  %epoch = load atomic i64, ptr %epoch.at acquire, align 8
  %news = icmp ne i64 %epoch, %seen
  br i1 %news, label %heed, label %spin
spin:
  call void @relax(i64 %iteration)
  %iteration.next = add i64 %iteration, 1
  %phase = and i64 %iteration.next, 63
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %check, label %poll
check:
  %now = call i64 @clock_ns()
  %waited = sub i64 %now, %since
  %patient = icmp slt i64 %waited, $SPIN_NS
  br i1 %patient, label %poll, label %retire
retire:
  call void @lock(ptr %mutex)
  atomicrmw add ptr %sleepers.at, i64 1 seq_cst
  %latest = load atomic i64, ptr %epoch.at seq_cst, align 8
  %quiet = icmp eq i64 %latest, %seen
  br i1 %quiet, label %sleep, label %awake
sleep:
  call void @sleep_on(ptr %wake, ptr %mutex)
  br label %awake
awake:
  atomicrmw sub ptr %sleepers.at, i64 1 seq_cst
  call void @unlock(ptr %mutex)
  br label %idle
heed:
  %ending = load atomic i64, ptr %ending.at monotonic, align 8
  %dismissed = trunc i64 %ending to i1
  br i1 %dismissed, label %end, label %enter
end:
  ret ptr null
enter:
  %door = atomicrmw add ptr %door.at, i64 2 acq_rel
  %open = trunc i64 %door to i1
  br i1 %open, label %help, label %leave
help:
  call void @drain(ptr %team, i64 %me)
  br label %leave
leave:
  atomicrmw sub ptr %door.at, i64 2 acq_rel
  br label %idle
}

; Start the workers. If the system refuses some, the others take their shares.
define void @start_team(ptr %team, i64 %members) {
start:
  store i64 %members, ptr %team
  %mutex = getelementptr %Team, ptr %team, i64 0, i32 11
  %wake = getelementptr %Team, ptr %team, i64 0, i32 12
  call void @prepare_sleep(ptr %wake, ptr %mutex)
  br label %test
test:
  %count = phi i64 [1, %start], [%count.next, %note]
  %more = icmp slt i64 %count, %members
  br i1 %more, label %create, label %done
create:
  %handle = call i64 @start_thread(ptr @work, ptr %team)
  %created = icmp ne i64 %handle, 0
  br i1 %created, label %note, label %done
note:
  %handle.at = getelementptr %Team, ptr %team, i64 0, i32 13, i64 %count, i32 2
  store i64 %handle, ptr %handle.at
  %count.next = add i64 %count, 1
  br label %test
done:
  ret void
}

; Wake the sleepers, once the epoch has moved on. The mutex waits for one who is between looking and sleeping.
define internal void @wake_all(ptr %team) {
  %mutex = getelementptr %Team, ptr %team, i64 0, i32 11
  %wake = getelementptr %Team, ptr %team, i64 0, i32 12
  call void @lock(ptr %mutex)
  call void @unlock(ptr %mutex)
  call void @broadcast(ptr %wake)
  ret void
}

; End the workers of an idle team and wait for them, after which its memory may go.
define void @stop_team(ptr %team) {
start:
  %members = load i64, ptr %team
  %epoch.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %ending.at = getelementptr %Team, ptr %team, i64 0, i32 7
  store atomic i64 1, ptr %ending.at monotonic, align 8
  atomicrmw add ptr %epoch.at, i64 1 seq_cst
  call void @wake_all(ptr %team)
  br label %test
test:
  %count = phi i64 [1, %start], [%count.next, %join]
  %more = icmp slt i64 %count, %members
  br i1 %more, label %find, label %done
find:
  %handle.at = getelementptr %Team, ptr %team, i64 0, i32 13, i64 %count, i32 2
  %handle = load i64, ptr %handle.at
  %started = icmp ne i64 %handle, 0
  br i1 %started, label %join, label %done
join:
  call void @join_thread(i64 %handle)
  %count.next = add i64 %count, 1
  br label %test
done:
  ret void
}

define i32 @launch(ptr %context, ptr %task, ptr %words, i64 %count) {
start:
  %team.at = getelementptr i64, ptr %context, i64 $TEAM
  %team = load ptr, ptr %team.at
  %members = load i64, ptr %team
  %useful = call i64 @llvm.smin.i64(i64 %members, i64 %count)
  %shared = icmp sgt i64 %useful, 1
  br i1 %shared, label %divide, label %alone

alone:
  %index = phi i64 [0, %start], [%index.next, %run]
  %left = icmp slt i64 %index, %count
  br i1 %left, label %run, label %finished
run:
  %memory.at = getelementptr i64, ptr %context, i64 $THREAD_MEMORY
  %memory = load ptr, ptr %memory.at
  %own.status = call i32 %task(ptr %context, ptr %words, i64 %index, ptr %memory)
  %index.next = add i64 %index, 1
  %fine = icmp eq i32 %own.status, 0
  br i1 %fine, label %alone, label %failed
finished:
  ret i32 0
failed:
  ret i32 %own.status

divide:
  %member = phi i64 [0, %start], [%member.next, %divide]
  %begin = phi i64 [0, %start], [%end, %divide]
  %member.next = add i64 %member, 1
  %scaled = mul i64 %member.next, %count
  %end = udiv i64 %scaled, %members
  %next.at = getelementptr %Team, ptr %team, i64 0, i32 13, i64 %member, i32 0
  %end.at = getelementptr %Team, ptr %team, i64 0, i32 13, i64 %member, i32 1
  store i64 %begin, ptr %next.at
  store i64 %end, ptr %end.at
  %more = icmp slt i64 %member.next, %members
  br i1 %more, label %divide, label %publish
publish:
  %epoch.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %sleepers.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %task.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %words.at = getelementptr %Team, ptr %team, i64 0, i32 4
  %context.at = getelementptr %Team, ptr %team, i64 0, i32 5
  %status.at = getelementptr %Team, ptr %team, i64 0, i32 6
  %door.at = getelementptr %Team, ptr %team, i64 0, i32 8
  store ptr %task, ptr %task.at
  store ptr %words, ptr %words.at
  store ptr %context, ptr %context.at
  store i32 0, ptr %status.at
  atomicrmw add ptr %door.at, i64 1 acq_rel
  atomicrmw add ptr %epoch.at, i64 1 seq_cst
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %rouse, label %help
rouse:
  call void @wake_all(ptr %team)
  br label %help
help:
  call void @drain(ptr %team, i64 0)
  atomicrmw sub ptr %door.at, i64 1 acq_rel
  br label %wait
wait:
  %iteration = phi i64 [0, %help], [%iteration.next, %spin]
  %door = load atomic i64, ptr %door.at acquire, align 8
  %empty = icmp eq i64 %door, 0
  br i1 %empty, label %done, label %spin
spin:
  call void @relax(i64 %iteration)
  %iteration.next = add i64 %iteration, 1
  br label %wait
done:
  %status = load i32, ptr %status.at
  ret i32 %status
}

declare i64 @llvm.smin.i64(i64, i64)
$PAUSE_DECLARATION

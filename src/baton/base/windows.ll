; The functions of posix.ll, on Windows.

declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare i64 @GetTickCount64()
declare i64 @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @WaitForSingleObject(i64, i32)
declare i32 @CloseHandle(i64)
declare i32 @SwitchToThread()
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)

define i64 @clock_ns() {
  %answer = alloca i64
  call i32 @QueryPerformanceCounter(ptr %answer)
  %ticks = load i64, ptr %answer
  call i32 @QueryPerformanceFrequency(ptr %answer)
  %rate = load i64, ptr %answer
  %seconds = udiv i64 %ticks, %rate
  %whole = mul i64 %seconds, 1000000000
  %rest.ticks = urem i64 %ticks, %rate
  %rest.scaled = mul i64 %rest.ticks, 1000000000
  %rest = udiv i64 %rest.scaled, %rate
  %now = add i64 %whole, %rest
  ret i64 %now
}

define i64 @coarse_clock_ns() {
  %milliseconds = call i64 @GetTickCount64()
  %now = mul i64 %milliseconds, 1000000
  ret i64 %now
}

define internal i64 @start_thread(ptr %function, ptr %argument) {
  %thread = call i64 @CreateThread(ptr null, i64 0, ptr %function, ptr %argument, i32 0, ptr null)
  ret i64 %thread
}

define internal void @join_thread(i64 %thread) {
  call i32 @WaitForSingleObject(i64 %thread, i32 -1)
  call i32 @CloseHandle(i64 %thread)
  ret void
}

define internal void @yield_core() {
  call i32 @SwitchToThread()
  ret void
}

; Zeroed, they are ready.
define internal void @prepare_sleep(ptr %condition, ptr %mutex) {
  ret void
}

define internal void @lock(ptr %mutex) {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %mutex) {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal void @broadcast(ptr %condition) {
  call void @WakeAllConditionVariable(ptr %condition)
  ret void
}

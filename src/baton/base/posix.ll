; Threads, their sleep, and clocks, on Linux and macOS. A mutex and a condition variable each get 128 zeroed bytes.

declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

define internal i64 @read_clock(i32 %clock) {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  ret i64 %now
}

define i64 @clock_ns() {
  %now = call i64 @read_clock(i32 $FINE)
  ret i64 %now
}

; It moves in steps of some milliseconds, and is cheap enough for each iteration of a loop.
define i64 @coarse_clock_ns() {
  %now = call i64 @read_clock(i32 $COARSE)
  ret i64 %now
}

; Gives the thread, or 0 if the system refuses.
define internal i64 @start_thread(ptr %function, ptr %argument) {
  %thread.at = alloca i64
  %error = call i32 @pthread_create(ptr %thread.at, ptr null, ptr %function, ptr %argument)
  %started = icmp eq i32 %error, 0
  %thread = load i64, ptr %thread.at
  %result = select i1 %started, i64 %thread, i64 0
  ret i64 %result
}

define internal void @join_thread(i64 %thread) {
  call i32 @pthread_join(i64 %thread, ptr null)
  ret void
}

define internal void @yield_core() {
  call i32 @sched_yield()
  ret void
}

define internal void @prepare_sleep(ptr %condition, ptr %mutex) {
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @lock(ptr %mutex) {
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) {
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %mutex) {
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal void @broadcast(ptr %condition) {
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}

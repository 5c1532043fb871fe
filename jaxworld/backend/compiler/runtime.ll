; The handler that XLA calls for every kernel. It shares a batch's worlds out among the threads of XLA's own pool.
; Offsets into XLA's structures are those of its stable C interface, xla/ffi/api/c_api.h, on a 64-bit machine.
;
; The call's first argument is an array of int64, its layout:
;   program, scratch bytes, arguments in the table, pointers in the table, worlds, turns of fuel, batch axes,
;   and then for each batch axis, innermost first: its length, and each pointer's stride in bytes; and seven zeros.

; The loaded programs, as a list that runtime.py keeps: { id, function or null, next }
%Program = type { i64, ptr, ptr }
@jaxworld_programs = global ptr null

; One call. The pointers to the first world's arrays follow it.
%Job = type {
  i64,  ; 0: the first world that no thread has taken
  i64,  ; 1: the worlds that are not finished
  i64,  ; 2: the threads that still hold the job
  ptr,  ; 3: the message of a failure, or null
  ptr,  ; 4: XLA's interface
  ptr,  ; 5: the future that XLA waits for
  ptr,  ; 6: the kernel
  ptr,  ; 7: the layout, which is gone once all worlds are finished
  i64,  ; 8: the worlds
  i64   ; 9: the worlds that a thread takes at a time
}

@unloaded = private constant [82 x i8] c"jaxworld: this program calls a kernel that is not loaded. Compile it in this run.\00"
@no_memory = private constant [48 x i8] c"jaxworld: there is no memory left for a kernel.\00"
@no_fuel = private constant [64 x i8] c"jaxworld: a while_loop in a stage did not end, and was stopped.\00"

declare ptr @malloc(i64)
declare void @free(ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

define private ptr @pointer_at(ptr %structure, i64 %offset) {
  %field = getelementptr i8, ptr %structure, i64 %offset
  %value = load ptr, ptr %field
  ret ptr %value
}

define private i64 @number_at(ptr %array, i64 %index) {
  %field = getelementptr i64, ptr %array, i64 %index
  %value = load i64, ptr %field
  ret i64 %value
}

; Calls the function at an offset in XLA's interface with { size, null, a, b, c }, and returns that structure's third field
; in %first.
define private ptr @ask(ptr %api, i64 %offset, i64 %size, ptr %first, ptr %b, ptr %c) {
  %arguments = alloca { i64, ptr, ptr, ptr, ptr }
  %a = load ptr, ptr %first
  %with_size = insertvalue { i64, ptr, ptr, ptr, ptr } zeroinitializer, i64 %size, 0
  %with_a = insertvalue { i64, ptr, ptr, ptr, ptr } %with_size, ptr %a, 2
  %with_b = insertvalue { i64, ptr, ptr, ptr, ptr } %with_a, ptr %b, 3
  %with_c = insertvalue { i64, ptr, ptr, ptr, ptr } %with_b, ptr %c, 4
  store { i64, ptr, ptr, ptr, ptr } %with_c, ptr %arguments
  %function = call ptr @pointer_at(ptr %api, i64 %offset)
  %error = call ptr %function(ptr %arguments)
  %answer = call ptr @pointer_at(ptr %arguments, i64 16)
  store ptr %answer, ptr %first
  ret ptr %error
}

define private ptr @tell(ptr %api, i64 %offset, i64 %size, ptr %a, ptr %b, ptr %c) {
  %first = alloca ptr
  store ptr %a, ptr %first
  %error = call ptr @ask(ptr %api, i64 %offset, i64 %size, ptr %first, ptr %b, ptr %c)
  ret ptr %error
}

; XLA_FFI_Error_Create, with the code ABORTED
define private ptr @new_error(ptr %api, ptr %message) {
  %error = call ptr @tell(ptr %api, i64 48, i64 28, ptr %message, ptr inttoptr (i64 10 to ptr), ptr null)
  ret ptr %error
}

; Whether a call to XLA went well. If not, XLA_FFI_Error_Destroy.
define private i1 @succeeded(ptr %api, ptr %error) {
  %is_fine = icmp eq ptr %error, null
  br i1 %is_fine, label %done, label %destroy
destroy:
  call ptr @tell(ptr %api, i64 64, i64 24, ptr %error, ptr null, ptr null)
  br label %done
done:
  ret i1 %is_fine
}

define private ptr @find_kernel(i64 %id) {
entry:
  %head = load atomic ptr, ptr @jaxworld_programs acquire, align 8
  br label %next
next:
  %program = phi ptr [%head, %entry], [%following, %look]
  %is_end = icmp eq ptr %program, null
  br i1 %is_end, label %missing, label %look
look:
  %own_id = load atomic i64, ptr %program acquire, align 8
  %kernel = call ptr @pointer_at(ptr %program, i64 8)
  %following = call ptr @pointer_at(ptr %program, i64 16)
  %is_it = icmp eq i64 %own_id, %id
  br i1 %is_it, label %found, label %next
found:
  ret ptr %kernel
missing:
  ret ptr null
}

; Copies the data pointers of a list of XLA's buffers.
define private void @copy_pointers(ptr %target, ptr %buffers, i64 %count) {
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%following, %copy]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %copy, label %done
copy:
  %from = getelementptr ptr, ptr %buffers, i64 %index
  %buffer = load ptr, ptr %from
  %data = call ptr @pointer_at(ptr %buffer, i64 24)
  %to = getelementptr ptr, ptr %target, i64 %index
  store ptr %data, ptr %to
  %following = add i64 %index, 1
  br label %test
done:
  ret void
}

; table[i] = from[i] + times * strides[i], eight at a time. All three arrays have room for seven more at their ends.
define private void @move_pointers(ptr %table, ptr %from, ptr %strides, i64 %times, i64 %count) {
entry:
  %first_times = insertelement <8 x i64> poison, i64 %times, i32 0
  %each_times = shufflevector <8 x i64> %first_times, <8 x i64> poison, <8 x i32> zeroinitializer
  br label %test
test:
  %index = phi i64 [0, %entry], [%following, %move]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %move, label %done
move:
  %old_field = getelementptr i64, ptr %from, i64 %index
  %stride_field = getelementptr i64, ptr %strides, i64 %index
  %new_field = getelementptr i64, ptr %table, i64 %index
  %old = load <8 x i64>, ptr %old_field, align 8
  %stride = load <8 x i64>, ptr %stride_field, align 8
  %distance = mul <8 x i64> %stride, %each_times
  %new = add <8 x i64> %old, %distance
  store <8 x i64> %new, ptr %new_field, align 8
  %following = add i64 %index, 8
  br label %test
done:
  ret void
}

; Fills the table for one world. There is at least one batch axis.
define private void @point_to_world(ptr %table, ptr %bases, ptr %layout, i64 %world) {
entry:
  %count = call i64 @number_at(ptr %layout, i64 3)
  %axes = call i64 @number_at(ptr %layout, i64 6)
  %first_row = getelementptr i64, ptr %layout, i64 7
  br label %axis
axis:
  %done = phi i64 [0, %entry], [%more_done, %axis]
  %row = phi ptr [%first_row, %entry], [%next_row, %axis]
  %from = phi ptr [%bases, %entry], [%table, %axis]
  %rest = phi i64 [%world, %entry], [%outer, %axis]
  %length = load i64, ptr %row
  %strides = getelementptr i64, ptr %row, i64 1
  %place = urem i64 %rest, %length
  %outer = udiv i64 %rest, %length
  call void @move_pointers(ptr %table, ptr %from, ptr %strides, i64 %place, i64 %count)
  %next_row = getelementptr i64, ptr %strides, i64 %count
  %more_done = add i64 %done, 1
  %more = icmp ult i64 %more_done, %axes
  br i1 %more, label %axis, label %return
return:
  ret void
}

; Runs the worlds from %first up to %end, unless the job has failed. %memory holds the scratch space and then the table.
define private void @run_worlds(ptr %job, ptr %memory, i64 %first, i64 %end) {
entry:
  %fuel = alloca i64
  %failure = getelementptr %Job, ptr %job, i64 0, i32 3
  %kernel = call ptr @pointer_at(ptr %job, i64 48)
  %layout = call ptr @pointer_at(ptr %job, i64 56)
  %bases = getelementptr %Job, ptr %job, i64 1
  %scratch_bytes = call i64 @number_at(ptr %layout, i64 1)
  %turns = call i64 @number_at(ptr %layout, i64 5)
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %padding = and i64 %negated, 63
  %scratch = getelementptr i8, ptr %memory, i64 %padding
  %table = getelementptr i8, ptr %scratch, i64 %scratch_bytes
  %has_memory = icmp ne ptr %memory, null
  br i1 %has_memory, label %test, label %fail
test:
  %world = phi i64 [%first, %entry], [%following, %run]
  %message = load atomic ptr, ptr %failure monotonic, align 8
  %is_fine = icmp eq ptr %message, null
  %is_left = icmp ult i64 %world, %end
  %goes_on = and i1 %is_fine, %is_left
  br i1 %goes_on, label %run, label %done
run:
  call void @point_to_world(ptr %table, ptr %bases, ptr %layout, i64 %world)
  store i64 %turns, ptr %fuel
  call void %kernel(ptr %table, ptr %scratch, ptr %fuel)
  %following = add i64 %world, 1
  %fuel_left = load i64, ptr %fuel
  %ended = icmp sgt i64 %fuel_left, 0
  br i1 %ended, label %test, label %fail
fail:
  %cause = phi ptr [@no_memory, %entry], [@no_fuel, %run]
  store atomic ptr %cause, ptr %failure monotonic, align 8
  br label %done
done:
  ret void
}

; XLA_FFI_Future_SetAvailable, or XLA_FFI_Future_SetError
define private void @finish(ptr %job) {
  %message = call ptr @pointer_at(ptr %job, i64 24)
  %api = call ptr @pointer_at(ptr %job, i64 32)
  %future = call ptr @pointer_at(ptr %job, i64 40)
  %is_fine = icmp eq ptr %message, null
  br i1 %is_fine, label %fine, label %failed
fine:
  call ptr @tell(ptr %api, i64 160, i64 24, ptr %future, ptr null, ptr null)
  ret void
failed:
  %error = call ptr @new_error(ptr %api, ptr %message)
  call ptr @tell(ptr %api, i64 168, i64 32, ptr %future, ptr %error, ptr null)
  ret void
}

define private void @let_go(ptr %job) {
  %holders = getelementptr %Job, ptr %job, i64 0, i32 2
  %held_by = atomicrmw sub ptr %holders, i64 1 acq_rel
  %is_last = icmp eq i64 %held_by, 1
  br i1 %is_last, label %last, label %done
last:
  call void @free(ptr %job)
  br label %done
done:
  ret void
}

; What each thread does: it takes worlds until none is left. No thread waits for another, since whichever finishes the
; last world tells XLA.
define private void @work(ptr %job) {
entry:
  %unfinished = getelementptr %Job, ptr %job, i64 0, i32 1
  %worlds = call i64 @number_at(ptr %job, i64 8)
  %chunk = call i64 @number_at(ptr %job, i64 9)
  br label %take
take:
  %old_memory = phi ptr [null, %entry], [%memory, %run]
  %first = atomicrmw add ptr %job, i64 %chunk monotonic
  %is_left = icmp ult i64 %first, %worlds
  br i1 %is_left, label %prepare, label %idle
prepare:
  %has_memory = icmp ne ptr %old_memory, null
  br i1 %has_memory, label %run, label %allocate
allocate:
  %layout = call ptr @pointer_at(ptr %job, i64 56)
  %scratch_bytes = call i64 @number_at(ptr %layout, i64 1)
  %count = call i64 @number_at(ptr %layout, i64 3)
  %table_bytes = mul i64 %count, 8
  %used = add i64 %scratch_bytes, %table_bytes
  %with_room = add i64 %used, 128  ; to align it, and for @move_pointers
  %new_memory = call ptr @malloc(i64 %with_room)
  br label %run
run:
  %memory = phi ptr [%old_memory, %prepare], [%new_memory, %allocate]
  %full_end = add i64 %first, %chunk
  %end = call i64 @llvm.umin.i64(i64 %full_end, i64 %worlds)
  call void @run_worlds(ptr %job, ptr %memory, i64 %first, i64 %end)
  %taken = sub i64 %end, %first
  %were_left = atomicrmw sub ptr %unfinished, i64 %taken acq_rel
  %is_last = icmp eq i64 %were_left, %taken
  br i1 %is_last, label %last, label %take
last:
  call void @free(ptr %memory)
  call void @finish(ptr %job)
  call void @let_go(ptr %job)
  ret void
idle:
  call void @free(ptr %old_memory)
  call void @let_go(ptr %job)
  ret void
}

; XLA_FFI_ThreadPool_NumThreads, or 1 if there is no pool
define private i64 @count_threads(ptr %api, ptr %context) {
  %answer = alloca i64
  store i64 1, ptr %answer
  %error = call ptr @tell(ptr %api, i64 144, i64 32, ptr %context, ptr %answer, ptr null)
  call i1 @succeeded(ptr %api, ptr %error)
  %threads = load i64, ptr %answer
  %at_least_one = call i64 @llvm.umax.i64(i64 %threads, i64 1)
  ret i64 %at_least_one
}

; XLA_FFI_ThreadPool_Schedule, for all threads but the caller's
define private void @call_helpers(ptr %api, ptr %context, ptr %job, i64 %threads) {
entry:
  br label %test
test:
  %started = phi i64 [1, %entry], [%more_started, %schedule], [%more_started, %refused]
  %more = icmp ult i64 %started, %threads
  br i1 %more, label %schedule, label %done
schedule:
  %more_started = add i64 %started, 1
  %error = call ptr @tell(ptr %api, i64 136, i64 40, ptr %context, ptr @work, ptr %job)
  %is_scheduled = call i1 @succeeded(ptr %api, ptr %error)
  br i1 %is_scheduled, label %test, label %refused
refused:
  call void @let_go(ptr %job)
  br label %test
done:
  ret void
}

define ptr @jaxworld_handler(ptr %frame) {
entry:
  %future_field = alloca ptr
  %extension = call ptr @pointer_at(ptr %frame, i64 8)
  %has_extension = icmp ne ptr %extension, null
  br i1 %has_extension, label %check_extension, label %start
check_extension:
  %type_field = getelementptr i8, ptr %extension, i64 8
  %type = load i32, ptr %type_field
  %wants_metadata = icmp eq i32 %type, 1
  br i1 %wants_metadata, label %metadata, label %start
metadata:  ; XLA asks once which version of its interface this follows: 0.3
  %about = call ptr @pointer_at(ptr %extension, i64 24)
  %version = getelementptr i8, ptr %about, i64 8
  store { i64, ptr, i32, i32 } { i64 24, ptr null, i32 0, i32 3 }, ptr %version
  %traits = getelementptr i8, ptr %about, i64 32
  store i32 0, ptr %traits
  ret ptr null

start:
  %api = call ptr @pointer_at(ptr %frame, i64 16)
  %context = call ptr @pointer_at(ptr %frame, i64 24)
  %arguments = call ptr @pointer_at(ptr %frame, i64 72)
  %results = call ptr @pointer_at(ptr %frame, i64 112)
  %layout_buffer = load ptr, ptr %arguments
  %layout = call ptr @pointer_at(ptr %layout_buffer, i64 24)
  %id = load i64, ptr %layout
  %reads = call i64 @number_at(ptr %layout, i64 2)
  %count = call i64 @number_at(ptr %layout, i64 3)
  %worlds = call i64 @number_at(ptr %layout, i64 4)
  %kernel = call ptr @find_kernel(i64 %id)
  %is_loaded = icmp ne ptr %kernel, null
  br i1 %is_loaded, label %allocate, label %fail
allocate:
  %end_of_job = getelementptr %Job, ptr null, i64 1
  %with_room = add i64 %count, 7
  %end_of_bases = getelementptr ptr, ptr %end_of_job, i64 %with_room
  %job_bytes = ptrtoint ptr %end_of_bases to i64
  %job = call ptr @malloc(i64 %job_bytes)
  %has_memory = icmp ne ptr %job, null
  br i1 %has_memory, label %promise, label %fail
fail:
  %cause = phi ptr [@unloaded, %start], [@no_memory, %allocate]
  %error = call ptr @new_error(ptr %api, ptr %cause)
  ret ptr %error

promise:  ; XLA_FFI_Future_Create
  store ptr null, ptr %future_field
  %future_error = call ptr @ask(ptr %api, i64 152, i64 24, ptr %future_field, ptr null, ptr null)
  %has_future = icmp eq ptr %future_error, null
  br i1 %has_future, label %run, label %no_future
no_future:
  call void @free(ptr %job)
  ret ptr %future_error

run:
  %future = load ptr, ptr %future_field
  %awaited = getelementptr i8, ptr %frame, i64 168
  store ptr %future, ptr %awaited
  %bases = getelementptr %Job, ptr %job, i64 1
  %after_layout = getelementptr ptr, ptr %arguments, i64 1
  call void @copy_pointers(ptr %bases, ptr %after_layout, i64 %reads)
  %result_bases = getelementptr ptr, ptr %bases, i64 %reads
  %writes = sub i64 %count, %reads
  call void @copy_pointers(ptr %result_bases, ptr %results, i64 %writes)
  %pool = call i64 @count_threads(ptr %api, ptr %context)
  %threads = call i64 @llvm.umin.i64(i64 %pool, i64 %worlds)
  ; Eight chunks a thread even out the load. Much smaller ones would have threads write to the same cache lines.
  %chunks = mul i64 %threads, 8
  %share = udiv i64 %worlds, %chunks
  %chunk = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %with_worlds_left = insertvalue %Job zeroinitializer, i64 %worlds, 1
  %with_holders = insertvalue %Job %with_worlds_left, i64 %threads, 2
  %with_api = insertvalue %Job %with_holders, ptr %api, 4
  %with_future = insertvalue %Job %with_api, ptr %future, 5
  %with_kernel = insertvalue %Job %with_future, ptr %kernel, 6
  %with_layout = insertvalue %Job %with_kernel, ptr %layout, 7
  %with_worlds = insertvalue %Job %with_layout, i64 %worlds, 8
  %whole = insertvalue %Job %with_worlds, i64 %chunk, 9
  store %Job %whole, ptr %job
  call void @call_helpers(ptr %api, ptr %context, ptr %job, i64 %threads)
  call void @work(ptr %job)
  ret ptr null
}

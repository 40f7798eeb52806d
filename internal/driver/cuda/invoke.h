// How the C files call the driver.
#ifndef WEFT_CUDA_INVOKE_H
#define WEFT_CUDA_INVOKE_H

#include "calls.h"

struct functions {
#define FIELD(name, parameters) CUresult(*name) parameters;
	CUDA_FUNCTIONS(FIELD)
	CUDA_NEWER_FUNCTIONS(FIELD)
};

// CALL is the weft_result of one function of the driver.
#define CALL(library, function, ...) \
	({ \
		const struct functions *table_ = (const struct functions *)(library); \
		(weft_result){ \
			.code = table_->function ? table_->function(__VA_ARGS__) : CUDA_ERROR_NOT_FOUND, \
			.absent = !table_->function, \
			.call = #function, \
		}; \
	})

// TRY returns from the function if a weft_result is a failure.
#define TRY(work) \
	do { \
		weft_result tried_ = work; \
		if (tried_.code != CUDA_SUCCESS) \
			return tried_; \
	} while (0)

// IN evaluates a weft_result with a context current, and then restores the thread's own context.
#define IN(context, work) \
	({ \
		weft_result outcome_ = CALL(context.library, cuCtxPushCurrent_v2, (CUcontext)context.handle); \
		outcome_.code == CUDA_SUCCESS ? pop(context.library, work) : outcome_; \
	})

#define CALL_IN(context, function, ...) IN(context, CALL(context.library, function, __VA_ARGS__))

// first_failure returns the result of work, unless only its cleanup failed.
static inline weft_result first_failure(weft_result work, weft_result cleanup) {
	return work.code == CUDA_SUCCESS && cleanup.code != CUDA_SUCCESS ? cleanup : work;
}

static inline weft_result pop(weft_library library, weft_result outcome) {
	CUcontext ours;
	return first_failure(outcome, CALL(library, cuCtxPopCurrent_v2, &ours));
}

static inline weft_result with_value(weft_result result, uintptr_t value) {
	result.value = value;
	return result;
}

#endif

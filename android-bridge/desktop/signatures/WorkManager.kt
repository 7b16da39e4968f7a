// Only the signatures that we call, from WorkManager 2.9's API file.
package androidx.work

import android.content.Context

class WorkerParameters

abstract class Worker(context: Context, parameters: WorkerParameters) {
    val applicationContext: Context external get
    val inputData: Data external get
    val isStopped: Boolean external get

    abstract fun doWork(): Result

    abstract class Result {
        companion object {
            external fun success(): Result
            external fun retry(): Result
            external fun failure(): Result
        }
    }
}

class Data {
    external fun getString(key: String): String?

    class Builder {
        external fun putString(key: String, value: String?): Builder
        external fun build(): Data
    }
}

class Constraints {
    class Builder {
        external fun setRequiresCharging(required: Boolean): Builder
        external fun setRequiresDeviceIdle(required: Boolean): Builder
        external fun setRequiresBatteryNotLow(required: Boolean): Builder
        external fun setRequiresStorageNotLow(required: Boolean): Builder
        external fun build(): Constraints
    }
}

class OneTimeWorkRequest {
    class Builder(workerClass: Class<out Worker>) {
        external fun setConstraints(constraints: Constraints): Builder
        external fun setInputData(inputData: Data): Builder
        external fun build(): OneTimeWorkRequest
    }
}

enum class ExistingWorkPolicy { APPEND_OR_REPLACE }

interface Operation

abstract class WorkManager {
    abstract fun enqueueUniqueWork(name: String, policy: ExistingWorkPolicy, request: OneTimeWorkRequest): Operation
    abstract fun cancelUniqueWork(name: String): Operation

    companion object {
        external fun getInstance(context: Context): WorkManager
    }
}

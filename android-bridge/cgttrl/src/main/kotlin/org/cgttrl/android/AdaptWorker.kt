package org.cgttrl.android

import android.content.Context
import android.util.Log
import androidx.work.Constraints
import androidx.work.Data
import androidx.work.ExistingWorkPolicy
import androidx.work.OneTimeWorkRequest
import androidx.work.WorkManager
import androidx.work.Worker
import androidx.work.WorkerParameters
import java.io.File
import org.cgttrl.CgttrlException
import org.cgttrl.ClosedException
import org.cgttrl.StorageException

/** Adapts for one slice while the phone is charging and idle, and schedules the next until no question is left. */
class AdaptWorker(context: Context, parameters: WorkerParameters) : Worker(context, parameters) {
    override fun doWork(): Result {
        val bundle = File(inputData.getString(BUNDLE) ?: return Result.failure())
        val battery = Battery(applicationContext)
        if (battery.needsRest()) return Result.retry()
        val status = try {
            CgttrlAndroid.open(applicationContext, bundle).adapt(SLICE_MILLIS, { isStopped || battery.needsRest() })
        } catch (error: CgttrlException) {
            Log.e(NAME, "Adapting failed", error)
            return if (error is StorageException || error is ClosedException) Result.retry() else Result.failure()
        }
        if (!status.hasWork()) return Result.success()
        if (isStopped || battery.needsRest()) return Result.retry() // after a pause that grows each time
        schedule(applicationContext, bundle)
        return Result.success()
    }

    companion object {
        private const val NAME = "cgttrl"
        private const val BUNDLE = "bundle"
        private const val SLICE_MILLIS = 8 * 60_000L // Android stops a worker after ten minutes

        /** Call it after queueing questions. */
        @JvmStatic
        fun schedule(context: Context, bundle: File) {
            val constraints = Constraints.Builder()
                .setRequiresCharging(true)
                .setRequiresDeviceIdle(true)
                .setRequiresBatteryNotLow(true)
                .setRequiresStorageNotLow(true)
                .build()
            val request = OneTimeWorkRequest.Builder(AdaptWorker::class.java)
                .setConstraints(constraints)
                .setInputData(Data.Builder().putString(BUNDLE, bundle.path).build())
                .build()
            WorkManager.getInstance(context).enqueueUniqueWork(NAME, ExistingWorkPolicy.APPEND_OR_REPLACE, request)
        }

        /** The questions stay queued. Call it before scheduling with a bundle in another folder. */
        @JvmStatic
        fun cancel(context: Context) {
            WorkManager.getInstance(context).cancelUniqueWork(NAME)
        }
    }
}

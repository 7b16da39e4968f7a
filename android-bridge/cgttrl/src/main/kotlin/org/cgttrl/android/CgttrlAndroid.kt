package org.cgttrl.android

import android.content.Context
import com.chaquo.python.Python
import com.chaquo.python.android.AndroidPlatform
import java.io.File
import org.cgttrl.Cgttrl
import org.cgttrl.ClosedException
import org.cgttrl.Core

object CgttrlAndroid {
    private var opened: Pair<File, Cgttrl>? = null

    /** The process's one instance, which the app shares with [AdaptWorker]. Naming another bundle closes it. */
    @JvmStatic
    @Synchronized
    fun open(context: Context, bundle: File): Cgttrl {
        opened?.let { (folder, model) -> if (folder == bundle && model.isOpen()) return model else model.close() }
        val home = File(context.noBackupFilesDir, "cgttrl") // so that no backup takes the questions off the phone
        return Cgttrl.open(startCore(context), bundle, home).also { opened = bundle to it }
    }

    private fun startCore(context: Context): Core {
        if (!Python.isStarted()) Python.start(AndroidPlatform(context))
        val python = Python.getInstance()
        val environment = python.getModule("os").getValue("environ")
        environment.callAttr("setdefault", "CGTTRL_ONNXRUNTIME", "libonnxruntime.so")
        // Threads wait for the slowest, and about half of a phone's cores are slow ones.
        environment.callAttr("setdefault", "OMP_NUM_THREADS", "${(Runtime.getRuntime().availableProcessors() + 1) / 2}")
        val bridge = python.getModule("cgttrl.device.bridge").callAttr("Bridge")
        return Core { call -> bridge.callAttr("handle", call) }
    }

    private fun Cgttrl.isOpen() = runCatching { status() }.exceptionOrNull() !is ClosedException
}

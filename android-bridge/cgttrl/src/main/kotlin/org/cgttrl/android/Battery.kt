package org.cgttrl.android

import android.content.Context
import android.content.Intent
import android.content.IntentFilter
import android.os.BatteryManager
import android.os.SystemClock

private const val HOT = 400 // tenths of a degree Celsius
private const val LOW = 0.3 // a weak charger may give less than adapting takes
private const val READING_MILLIS = 5_000

internal class Battery(private val context: Context) {
    private var nextReading = 0L
    private var isStrained = false

    /** Whether it is hot or low. Most calls return the last reading. */
    fun needsRest(): Boolean {
        val now = SystemClock.elapsedRealtime()
        if (now >= nextReading) {
            nextReading = now + READING_MILLIS
            val state = context.registerReceiver(null, IntentFilter(Intent.ACTION_BATTERY_CHANGED))
            isStrained = state != null && (state.temperature >= HOT || state.charge < LOW)
        }
        return isStrained
    }

    private val Intent.temperature get() = getIntExtra(BatteryManager.EXTRA_TEMPERATURE, 0)

    private val Intent.charge
        get() = getIntExtra(BatteryManager.EXTRA_LEVEL, 100).toDouble() / getIntExtra(BatteryManager.EXTRA_SCALE, 100)
}
